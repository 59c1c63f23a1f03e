harness_sources += files('safetensors.c')
