harness_sources += files('audit.c', 'blame.c', 'compare.c', 'divergence.c', 'dropout.c',
  'envelope.c', 'equivalent.c', 'hint.c', 'inspect.c', 'judge.c', 'kernels.c', 'kinks.c',
  'narrowness.c', 'probe.c', 'references.c', 'replay.c', 'replicas.c', 'substance.c', 'trial.c',
  'update.c', 'update_gradients.c', 'update_optimizer.c', 'verdict.c', 'work.c')

harness_tests += {'name': 'verdict', 'sources': files('tests/test_verdict.c')}
foreach name : ['dropout_masks', 'trace_judges']
  harness_tests += {'name': name, 'sources': [files('tests/test_' + name + '.c'), test_model]}
endforeach
harness_tests += {'name': 'op_judges', 'sources': [test_model,
  files('tests/test_op_judges.c', 'tests/broken_device.c', '../lua/tests/support.c')]}
harness_tests += {'name': 'peers',
  'sources': [test_model, files('tests/test_peers.c', 'tests/broken_device.c')]}
