reference_sources += files('tensor.c')
