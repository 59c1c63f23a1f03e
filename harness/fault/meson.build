harness_sources += files('changes.c', 'plant.c')
harness_tests += {'name': 'faults', 'runs_program': true,
  'sources': files('tests/test_faults.c', '../runner/tests/scratch.c')}
harness_tests += {'name': 'fault_tensors', 'runs_program': true,
  'sources': files('tests/test_tensors.c', '../runner/tests/scratch.c')}
