reference_sources += files('host_memory.c')
reference_sources += files('reference_device.c')
