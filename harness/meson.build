harness_tests = []
embed_text = find_program('embed')

# Each folder uses only those before it.
foreach folder : ['base', 'format', 'verdict', 'device', 'audit', 'backend', 'judge', 'assert',
                  'script', 'watch', 'compare', 'lua', 'report', 'fleet', 'fault', 'runner']
  subdir(folder)
endforeach
unit_tests += {'harness': harness_tests}

harness_dependencies += [kernels, jansson, lua]
harness = declare_dependency(
  link_with: static_library('harness', harness_sources, dependencies: harness_dependencies),
  dependencies: harness_dependencies)

write_options = executable('write_options', write_options_source, dependencies: harness,
  build_by_default: false)
update = '"$0" options >"$1" && "$0" definitions >"$2"'
compare = '"$0" options | diff "$1" - && "$0" definitions | diff "$2" -'
advice = ' || ! echo "out of date; run ninja -C build update-options"'
shell = find_program('sh')
run_target('update-options', command: [shell, '-c', update, write_options, written_options])
test('options_are_current', shell, args: ['-c', compare + advice, write_options, written_options],
  depends: write_options, suite: 'harness')

subdir('tests')
