harness_sources += files('case_file.c', 'fault_file.c', 'fields.c', 'native_compare.c',
  'native_edit.c', 'native_graph.c', 'native_job.c', 'native_kernels.c', 'native_run.c',
  'native_script.c', 'native_system.c', 'native_tensor.c', 'objects.c', 'state.c')

# The modules of language/, each embedded as the string ls_language_NAME.
language = ['api', 'assertions', 'cases', 'custom', 'fault', 'fault_call', 'fault_operand',
  'fault_program', 'graph', 'groups', 'job', 'kernels', 'lockstep', 'main', 'manual', 'model', 'nn', 'ops',
  'options', 'outcome', 'runs', 'sandbox', 'schema', 'scripts', 'sources', 'text']
foreach name : language
  harness_sources += custom_target('language_' + name, input: 'language' / name + '.lua',
    output: 'language_' + name + '.c', capture: true,
    command: [embed_text, 'ls_language_' + name, '@INPUT@'])
endforeach
configure_file(output: 'language.h',
  configuration: {'LS_LANGUAGE(X)': 'X(' + ') X('.join(language) + ')'})

# What editors complete from, and docs/reference/options.md, are written by the language itself.
write_options_source = files('write_options.c')
written_options = files('../../docs/reference/options.md', 'definitions/lockstep.lua')
install_data('definitions/lockstep.lua', install_dir: bundled / 'definitions')

foreach name : ['examples', 'files', 'language']
  harness_tests += {'name': 'lua_' + name,
    'sources': files('tests/test_' + name + '.c', 'tests/support.c')}
endforeach
