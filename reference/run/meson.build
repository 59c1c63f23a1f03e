reference_sources += files('census.c', 'dry_device.c', 'executor.c', 'feeder.c', 'gather.c',
  'host_memory.c', 'rank.c', 'reference_device.c', 'trace.c')
reference_tests += {'name': 'digests', 'sources': [files('tests/test_digests.c'), test_model]}
