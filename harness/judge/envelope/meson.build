harness_sources += files('conclusion.c', 'distance.c', 'dropout.c', 'envelope.c', 'narrowness.c',
  'references.c', 'rejection.c', 'flips.c', 'fp8.c')

harness_tests += {'name': 'dropout_masks',
  'sources': [files('tests/test_dropout_masks.c'), test_model]}
