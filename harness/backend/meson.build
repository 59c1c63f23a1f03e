harness_sources += files('document.c', 'graph_file.c', 'job_file.c', 'record.c', 'safetensors.c',
  'trace_file.c')
