harness_sources += files('features.c', 'judge.c', 'nonempty.c', 'replicas.c', 'trace_check.c',
  'twin.c', 'update/rule.c', 'update/formulas.c', 'update/gradients.c',
  'update/optimizer.c', 'update/update.c')
subdir('envelope')

harness_tests += {'name': 'trace_judges',
  'sources': [files('tests/test_trace_judges.c'), test_model]}
