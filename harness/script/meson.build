harness_sources += files('launch.c')
