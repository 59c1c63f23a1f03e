# Built as a third party would build it: from the installed header, and linked with nothing of ours.
public_header = include_directories('../../reference/include')
example_modules = [shared_module('example', 'example.c', name_prefix: '',
  include_directories: public_header)]
install_data('example.c', 'layer.lua', install_dir: bundled / 'example')

foreach name, flags : {
    'other_version': ['-DBROKEN=OTHER_VERSION'],
    'silent': ['-DBROKEN=SILENT'],
    'incomplete': ['-DBROKEN=INCOMPLETE'],
    'unnamed': ['-DBROKEN=SILENT', '-fvisibility=hidden']}
  example_modules += shared_module('broken_' + name, 'tests/broken_module.c', name_prefix: '',
    c_args: flags, include_directories: public_header, build_by_default: false)
endforeach
kernels_tests += {'name': 'module', 'sources': files('tests/test_module.c'),
  'depends': example_modules}
