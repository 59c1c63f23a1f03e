reference_sources += files('arena.c', 'error.c', 'glob.c', 'index.c', 'pages.c')
reference_tests += {'name': 'base', 'sources': files('tests/test_base.c')}
