harness_sources += files('compare.c', 'verdict.c')
