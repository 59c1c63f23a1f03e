harness_sources += files('agenda.c', 'case_worker.c', 'child.c', 'command.c', 'description.c',
  'discover.c', 'expectations.c', 'list_command.c', 'location.c', 'machine.c', 'names.c',
  'new_command.c', 'out_folder.c', 'pool.c', 'progress.c', 'quote.c', 'rerun_failed.c', 'result.c',
  'run_command.c', 'settings.c', 'signals.c', 'suite.c')
harness_sources += custom_target('ls_new_case', input: 'new_case.lua', output: 'ls_new_case.c',
  capture: true, command: [embed_text, 'ls_new_case', '@INPUT@'])
harness_dependencies += threads
