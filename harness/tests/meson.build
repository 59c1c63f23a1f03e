wrapped_allocators = declare_dependency(link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc')
unit_tests += {'harness': unit_tests['harness'] + [{'name': 'allocation',
  'sources': files('test_allocation.c'), 'dependencies': wrapped_allocators},
  {'name': 'released_files', 'sources': files('compatibility/test_released_files.c')}]}

if cc.get_id() == 'clang'
  executable('fuzz_readers', 'fuzz_readers.c', dependencies: harness,
    link_args: '-fsanitize=fuzzer', build_by_default: false)
endif

python = find_program('python3', required: false, disabler: true)
test('layers_tool', python, args: ['-B', files('test_layers.py')], suite: 'harness', timeout: 600)
