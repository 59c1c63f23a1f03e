reference_sources += files('arithmetic.c', 'ball.c', 'evaluate.c', 'functions.c', 'grid.c', 'jitter.c', 'judge.c',
  'layout.c', 'noise.c', 'order.c', 'primitive.c', 'product.c', 'sums.c')

reference_tests += {'name': 'radii', 'dependencies': [mpfr],
  'sources': files('tests/test_radii.c', '../number/tests/oracle.c')}
