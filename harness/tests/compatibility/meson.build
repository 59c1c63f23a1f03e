# Under the sanitizers a whole suite takes minutes, and would show nothing that today's does not.
slow_parts = get_option('b_sanitize') == 'none' ? ['Cases', 'Framework'] : []
foreach part : ['Stored', 'Sources'] + slow_parts
  test('released_' + part.to_lower(), python, args: ['-B', files('test_compatibility.py'), part],
    suite: 'harness', depends: [lockstep] + program_modules,
    env: {'LOCKSTEP_BUILD': meson.project_build_root()}, timeout: 600)
endforeach
