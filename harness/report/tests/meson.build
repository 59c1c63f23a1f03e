# These drive the built program, and hand its files to independent readers. A test whose reader is
# not installed is reported as skipped. The system's Python is the one that has Debian's jsonschema.
system_python = find_program('/usr/bin/python3', 'python3', required: false, disabler: true)
foreach name : ['formats', 'compare', 'markdown', 'schema', 'page', 'examples', 'causes', 'vote',
                'history', 'sites']
  test('report_' + name, system_python, args: ['-B', files('test_' + name + '.py')],
    suite: 'harness', depends: [lockstep] + program_modules,
    env: {'LOCKSTEP_BUILD': meson.project_build_root()}, timeout: 600)
endforeach
