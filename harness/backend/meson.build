harness_sources += files('adapter.c', 'adapter_check.c', 'adapter_folder.c', 'adapter_process.c',
  'checkpoint.c', 'device_backend.c', 'devices.c', 'document.c', 'graph_file.c', 'job_file.c',
  'open.c', 'record.c', 'safetensors.c', 'trace_file.c')

# An installed program finds its modules and helpers by a relative path, so the prefix can move.
companion_folder = get_option('libdir') / 'lockstep'
bindir_to_prefix = '.'
foreach part : get_option('bindir').split('/')
  bindir_to_prefix = bindir_to_prefix / '..'
endforeach
configure_file(output: 'folders.h', configuration: {
  'LS_COMPANION_FOLDER': '"@0@"'.format(bindir_to_prefix / companion_folder)})
subdir('ranks')

sample_job = files('tests/sample_job.c')
harness_tests += [
  {'name': 'recorded_hardware', 'sources': files('tests/test_recorded_hardware.c')},
  {'name': 'safetensors', 'sources': files('tests/test_safetensors.c')},
  {'name': 'formats', 'sources': files('tests/test_formats.c') + sample_job},
  {'name': 'adapter', 'sources': files('tests/test_adapter.c') + sample_job},
]
harness_tests += {'name': 'devices', 'runs_program': true, 'depends': example_modules,
  'sources': files('tests/test_devices.c', '../runner/tests/scratch.c')}
