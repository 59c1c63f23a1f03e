reference_sources += files('host_memory.c')
reference_sources += files('reference_device.c')
reference_sources += files('census.c', 'gather.c', 'trace.c')
reference_sources += files('executor.c', 'feeder.c', 'rank.c')
reference_tests += {'name': 'digests', 'sources': [files('tests/test_digests.c'), test_model]}
reference_sources += files('dry_device.c')
