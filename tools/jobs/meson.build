# Tests that hand the built program whole jobs: spoilt ones, and a slice of the random ones.
envelope_tests = meson.project_source_root() / 'harness/judge/envelope/tests'
test('envelope', lockstep, suite: 'harness', depends: program_modules, timeout: 600,
  args: ['run', envelope_tests / 'spoilt.lua', '--fault', envelope_tests / 'spoil.lua',
         '--backend', 'cpu', '--out', meson.current_build_dir() / 'envelope'])
test('random_jobs', system_python, args: ['-B', files('test_soak.py'), lockstep],
  suite: 'harness', depends: program_modules, timeout: 600)
