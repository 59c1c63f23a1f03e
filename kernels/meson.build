kernels_tests = []
subdir('cpu')
subdir('cuda')
unit_tests += {'kernels': kernels_tests}

kernels = declare_dependency(
  link_with: static_library('kernels', kernels_sources, dependencies: [reference, libdl]),
  dependencies: [reference, libdl])
