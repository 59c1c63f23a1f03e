harness_sources += files('verdict.c')
