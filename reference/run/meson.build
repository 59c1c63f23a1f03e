reference_sources += files('host_memory.c')
