harness_sources += files('compare.c', 'divergence.c', 'equivalent.c', 'view.c')
