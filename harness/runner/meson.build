harness_sources += files('command.c', 'location.c')
