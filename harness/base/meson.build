harness_sources += files('file.c', 'folder.c', 'json.c', 'location.c')
