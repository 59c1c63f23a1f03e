harness_sources += files('auditor.c', 'finding.c', 'formula_file.c', 'lowerer.c', 'pattern.c',
  'tally.c', 'watch.c')
