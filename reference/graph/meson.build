reference_sources += files('builder.c', 'draw.c', 'job.c', 'job_check.c', 'mesh.c', 'print.c',
  'program.c', 'quantity.c', 'tensor.c', 'verify.c')
reference_tests += {'name': 'tensor', 'sources': files('tests/test_tensor.c')}
