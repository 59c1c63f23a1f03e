harness_sources += files('verdict.c')
harness_tests += {'name': 'verdict', 'sources': files('tests/test_verdict.c')}
