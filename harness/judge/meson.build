harness_sources += files('compare.c', 'verdict.c')
harness_sources += files('envelope.c', 'equivalent.c', 'judge.c', 'kinks.c', 'references.c',
  'replicas.c', 'substance.c', 'trial.c', 'update.c', 'update_gradients.c', 'update_optimizer.c')
harness_tests += {'name': 'verdict', 'sources': files('tests/test_verdict.c')}
harness_tests += {'name': 'trace_judges', 'sources': [files('tests/test_trace_judges.c'), test_model]}
harness_sources += files('audit.c', 'blame.c', 'hint.c', 'inspect.c', 'kernels.c', 'probe.c',
  'divergence.c', 'replay.c', 'work.c')
harness_tests += {'name': 'op_judges', 'sources': [test_model,
  files('tests/test_op_judges.c', 'tests/broken_device.c', '../lua/tests/support.c')]}
harness_tests += {'name': 'peers',
  'sources': [test_model, files('tests/test_peers.c', 'tests/broken_device.c')]}
harness_sources += files('dropout.c')
harness_tests += {'name': 'dropout_masks',
  'sources': [files('tests/test_dropout_masks.c'), test_model]}
