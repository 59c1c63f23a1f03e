harness_sources += files('evidence.c', 'verdict.c')
harness_tests += {'name': 'verdict', 'sources': files('tests/test_verdict.c')}
