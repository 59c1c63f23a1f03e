harness_sources += files('features.c', 'footprint.c', 'judge.c', 'need.c',
  'nonempty.c', 'replicas.c', 'trace_check.c',
  'twin.c', 'update/rule.c', 'update/formulas.c', 'update/gradients.c',
  'update/optimizer.c', 'update/update.c')
harness_sources += files('update/amax.c')
subdir('envelope')

harness_tests += {'name': 'trace_judges',
  'sources': [files('tests/test_trace_judges.c'), test_model]}
harness_tests += {'name': 'update_judge', 'sources': [files('tests/test_update_judge.c'), test_model]}
harness_tests += {'name': 'memory',
  'sources': [files('tests/test_memory.c', '../audit/tests/broken_device.c'), test_model]}
