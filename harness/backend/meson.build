harness_sources += files('adapter.c', 'adapter_check.c', 'adapter_features.c', 'adapter_folder.c',
  'adapter_process.c', 'borrower.c', 'crash.c', 'device_backend.c', 'open.c', 'spawn.c', 'tail.c')
subdir('ranks')

harness_tests += {'name': 'adapter', 'sources': files('tests/test_adapter.c') + sample_job}
