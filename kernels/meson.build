kernels_tests = []
kernels_objects = []
kernels_sources += files('module.c')
subdir('cpu')
subdir('cuda')
subdir('example')
unit_tests += {'kernels': kernels_tests}

kernels = declare_dependency(
  link_with: static_library('kernels', kernels_sources, objects: kernels_objects,
    dependencies: [reference, libdl]),
  dependencies: [reference, libdl])
