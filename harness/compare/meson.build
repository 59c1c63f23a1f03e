harness_sources += files('compare.c', 'comparison.c', 'gap.c', 'hints.c', 'inputs.c', 'locate.c',
  'narrow.c', 'recording.c', 'result.c', 'runs.c', 'wide.c')
