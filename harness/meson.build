harness_tests = []
embed_text = find_program('embed')

# Each folder uses only those before it.
foreach folder : ['base', 'format', 'verdict', 'device', 'audit', 'backend', 'judge', 'assert',
                  'lua', 'report', 'fault', 'runner']
  subdir(folder)
endforeach
unit_tests += {'harness': harness_tests}

harness_dependencies += [kernels, jansson, lua]
harness = declare_dependency(
  link_with: static_library('harness', harness_sources, dependencies: harness_dependencies),
  dependencies: harness_dependencies)

write_options = executable('write_options', write_options_source, dependencies: harness,
  build_by_default: false)
run_target('update-options', command: [write_options, written_options])
test('options_are_current', write_options, args: ['--check', written_options], suite: 'harness')

subdir('tests')
