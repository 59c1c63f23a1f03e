project('lockstep', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')

# The reference must give the same bits everywhere, so the compiler may not fuse a * b + c.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-D_GNU_SOURCE',
  '-Wshadow', '-Wvla', '-Wstrict-prototypes', '-Wno-missing-field-initializers', language: 'c')

includes = include_directories('.', 'reference/include')

libm = cc.find_library('m')
libdl = cc.find_library('dl', required: false)
openmp = dependency('openmp')
openblas = dependency('openblas')
sleef = cc.find_library('sleef', has_headers: 'sleef.h')
jansson = dependency('jansson')
lua = dependency('lua5.4', 'lua-5.4', 'lua', version: ['>=5.4', '<5.5'])
cc.has_header('Random123/philox.h', required: true)

# Without these two, everything but the unit tests still builds.
check = dependency('check', required: false, disabler: true)
mpfr = dependency('mpfr', required: false, disabler: true)

# Each folder adds to these. A unit test is {'name':, 'sources':, 'dependencies': (optional)}.
reference_sources = []
kernels_sources = []
harness_sources = []
harness_dependencies = []
unit_tests = {'reference': [], 'kernels': [], 'harness': []}

subdir('reference')
subdir('kernels')
subdir('harness')

parts = {'reference': reference, 'kernels': kernels, 'harness': harness}
foreach part, tests : unit_tests
  foreach unit : tests
    name = unit['name']
    test(name,
      executable('test_' + name, unit['sources'], 'reference/base/tests/main.c',
        dependencies: [parts[part], check, unit.get('dependencies', [])],
        build_by_default: false),
      suite: part,
      env: {'LOCKSTEP_SOURCE': meson.project_source_root(),
            'LOCKSTEP_BUILD': meson.project_build_root()},
      timeout: 600)
  endforeach
endforeach
