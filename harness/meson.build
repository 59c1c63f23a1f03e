harness_tests = []
embed_text = find_program('embed')
harness_sources += files('json.c')
subdir('backend')
subdir('judge')
subdir('lua')
subdir('report')
subdir('runner')
unit_tests += {'harness': harness_tests}

harness_dependencies += [kernels, jansson, lua]
harness = declare_dependency(
  link_with: static_library('harness', harness_sources, dependencies: harness_dependencies),
  dependencies: harness_dependencies)
