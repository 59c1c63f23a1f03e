harness_sources += files('agenda.c', 'ask.c', 'burn.c', 'cards.c', 'case_worker.c', 'child.c',
  'command.c', 'description.c', 'diff_command.c', 'discover.c', 'doctor.c', 'expectation_file.c',
  'expectation_names.c', 'expectations.c', 'explain.c', 'fault_hunt.c', 'fault_list.c',
  'faults_command.c', 'fleet_commands.c',
  'list_command.c', 'machine.c', 'monitor.c', 'names.c', 'new_command.c',
  'nvml.c', 'out_folder.c', 'pool.c', 'progress.c', 'query.c', 'quote.c', 'rank_command.c',
  'report_commands.c', 'rerun_failed.c', 'result.c', 'run_command.c', 'run_record.c', 'schedule.c',
  'settings.c', 'signals.c', 'suite.c', 'timeline.c', 'watch_commands.c', 'compare_command.c')
harness_sources += custom_target('ls_new_case', input: 'new_case.lua', output: 'ls_new_case.c',
  capture: true, command: [embed_text, 'ls_new_case', '@INPUT@'])
harness_dependencies += threads

scratch_sources = files('tests/scratch.c')
troubled_device = shared_module('troubled', 'tests/troubled_device.c', name_prefix: '',
  include_directories: public_header, build_by_default: false,
  link_with: static_library('renamed_example', '../../kernels/example/example.c',
    c_args: '-Dlockstep_module=example_module', include_directories: public_header,
    build_by_default: false))
stand_in_nvml = shared_library('nvidia-ml', 'tests/stand_in_nvml.c', soversion: 1,
  build_by_default: false)
harness_tests += {'name': 'runner', 'sources': [files('tests/test_runner.c'), scratch_sources]}
foreach name : ['burn', 'commands', 'exit_status', 'isolation']
  harness_tests += {'name': name, 'sources': [files('tests/test_' + name + '.c'), scratch_sources],
    'runs_program': true, 'depends': [troubled_device, stand_in_nvml]}
endforeach
harness_tests += {'name': 'explain', 'sources': [files('tests/test_explain.c'), scratch_sources],
  'runs_program': true, 'depends': example_modules}
