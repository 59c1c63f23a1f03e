harness_sources += files('folder.c', 'json.c', 'location.c')
