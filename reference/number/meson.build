reference_sources += files('dtype.c', 'exact_matmul.c', 'exact_sum.c', 'functions.c',
  'random.c', 'round.c')

reference_tests += {'name': 'random', 'sources': files('tests/test_random.c')}
foreach name : ['round', 'exact_sum', 'exact_matmul']
  reference_tests += {'name': name, 'sources': files('tests/test_' + name + '.c', 'tests/oracle.c'),
                      'dependencies': [mpfr]}
endforeach
