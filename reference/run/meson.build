reference_sources += files('call.c', 'op_counts.c', 'dry_device.c', 'executor.c', 'feeder.c',
  'fetcher.c', 'forwarder.c', 'gather.c', 'host_memory.c', 'rank.c', 'reference_device.c',
  'sharing.c', 'trace.c')
reference_tests += {'name': 'digests', 'sources': [files('tests/test_digests.c'), test_model]}
reference_tests += {'name': 'trace', 'sources': files('tests/test_trace.c')}
