harness_sources += files('checkpoint.c', 'document.c', 'graph_file.c', 'job_file.c', 'members.c',
  'safetensors.c', 'trace_file.c')

sample_job = files('tests/sample_job.c')
harness_tests += [
  {'name': 'safetensors', 'sources': files('tests/test_safetensors.c')},
  {'name': 'formats', 'sources': files('tests/test_formats.c') + sample_job},
]
