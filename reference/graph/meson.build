reference_sources += files('tensor.c')
reference_tests += {'name': 'tensor', 'sources': files('tests/test_tensor.c')}
