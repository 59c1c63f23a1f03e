reference_sources += files('dtype.c', 'exact_matmul.c', 'exact_sum.c', 'random.c', 'round.c')
