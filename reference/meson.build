reference_tests = []
subdir('base')
subdir('number')
subdir('graph')
subdir('ops')
subdir('formula')
subdir('passes')
subdir('run')
unit_tests += {'reference': reference_tests}

reference_dependencies = [libm, openmp, openblas, sleef]
reference = declare_dependency(
  link_with: static_library('reference', reference_sources,
    include_directories: includes, dependencies: reference_dependencies),
  include_directories: includes,
  dependencies: reference_dependencies)

install_headers('include/lockstep/device.h', subdir: 'lockstep')
