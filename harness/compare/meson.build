harness_sources += files('bounds.c', 'compare.c', 'comparison.c', 'departure.c', 'gap.c', 'hints.c',
  'inputs.c', 'locate.c', 'narrow.c', 'narrowed.c', 'own_run.c', 'recording.c', 'result.c',
  'runs.c', 'wide.c')
