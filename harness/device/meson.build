harness_sources += files('devices.c', 'module_file.c', 'room.c', 'target.c')
harness_dependencies += dependency('libmd')

# An installed program finds its modules and helpers by a relative path, so the prefix can move.
bindir_to_prefix = '.'
foreach part : get_option('bindir').split('/')
  bindir_to_prefix = bindir_to_prefix / '..'
endforeach
configure_file(output: 'folders.h', configuration: {
  'LS_COMPANION_FOLDER': '"@0@"'.format(bindir_to_prefix / get_option('libdir') / 'lockstep')})

harness_tests += {'name': 'recorded_hardware', 'sources': files('tests/test_recorded_hardware.c')}
harness_tests += {'name': 'devices', 'runs_program': true, 'depends': example_modules,
  'sources': files('tests/test_devices.c', '../runner/tests/scratch.c')}
harness_tests += {'name': 'modules', 'runs_program': true,
  'sources': files('tests/test_modules.c', '../runner/tests/scratch.c')}
