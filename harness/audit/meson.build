harness_sources += files('adder.c', 'audit.c', 'blame.c', 'hint.c', 'inspect.c',
  'kernel_shapes.c', 'kernel_test.c', 'observe.c', 'op_call.c', 'probe.c', 'product.c', 'product_data.c', 'replay.c',
  'spread.c')

shared_module('wrong_blas', 'tests/wrong_blas.c', name_prefix: '', dependencies: [libdl, libm],
  build_by_default: false)
harness_tests += {'name': 'large', 'sources': files('tests/test_large.c')}
harness_tests += {'name': 'op_judges', 'sources': [test_model,
  files('tests/test_op_judges.c', 'tests/broken_device.c', '../lua/tests/support.c')]}
harness_tests += {'name': 'peers',
  'sources': [test_model, files('tests/test_peers.c', 'tests/broken_device.c')]}
harness_tests += {'name': 'audit_reports', 'sources': files('tests/test_audit_reports.c') + op_trials}
harness_tests += {'name': 'fp8_judges', 'sources': [test_model, files('tests/test_fp8.c')]}
