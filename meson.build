project('lockstep', 'c',
  version: '0.2.0',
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
threads = dependency('threads')
openblas = dependency('openblas')
sleef = cc.find_library('sleef', has_headers: 'sleef.h')
jansson = dependency('jansson')
lua = dependency('lua5.4', 'lua-5.4', 'lua', version: ['>=5.4', '<5.5'])
cc.has_header('Random123/philox.h', required: true)

# Debian prefers its pthread build of OpenBLAS when it has both. The OpenMP build has the same
# soname and shares our threads, so the program looks for it first.
fs = import('fs')
triplet = run_command(cc.cmd_array(), '-dumpmachine', check: false).stdout().strip()
openblas_folder = '/usr/lib' / triplet.replace('-pc-', '-') / 'openblas-openmp'
openblas_found_in = openblas.get_variable(pkgconfig: 'libdir', default_value: '')
if openblas_found_in.contains('/openblas-pthread') and fs.is_dir(openblas_folder)
  openblas = declare_dependency(dependencies: [openblas.partial_dependency(compile_args: true),
    cc.find_library('openblas', dirs: openblas_folder)])
else
  openblas_folder = ''
endif

# Without these two, everything but the unit tests still builds.
check = dependency('check', required: false, disabler: true)
mpfr = dependency('mpfr', required: false, disabler: true)

build_config = configuration_data()
build_config.set_quoted('LS_VERSION', meson.project_version())
build_config.set_quoted('LS_SOURCE_FOLDER', meson.project_source_root())
build_config.set_quoted('LS_BUILD_FOLDER', meson.project_build_root())
configure_file(output: 'build_config.h', configuration: build_config)

# What ls_bundled_path finds is installed in `bundled`, under the names that it has in the source
# tree. In a wheel, the Python package's folder is the prefix.
program_folder = get_option('bindir')
companion_folder = get_option('libdir') / 'lockstep'
bundled = 'share' / 'lockstep'
if get_option('wheel')
  package = import('python').find_installation(pure: false).get_install_dir() / 'lockstep'
  program_folder = package / 'bin'
  companion_folder = program_folder
  bundled = package / 'share' / 'lockstep'
  # Unlike RUNPATH, RPATH also serves the libraries' own needs, and those of modules. cuBLAS is
  # looked for where PyTorch's wheels put it.
  add_project_link_arguments('-Wl,--disable-new-dtags', '-s', language: 'c')
  foreach folder : ['../libraries', '../../nvidia/cu13/lib', '../../nvidia/cublas/lib',
                    '../../nvidia/nccl/lib']
    add_project_link_arguments('-Wl,-rpath,$ORIGIN/' + folder, language: 'c')
  endforeach
endif

# Each folder adds to these. A unit test is {'name':, 'sources':, 'dependencies': (optional),
# 'depends': other targets that it uses, 'runs_program': true if it starts build/lockstep}.
program_modules = [] # targets that the program loads or starts
reference_sources = []
kernels_sources = []
harness_sources = []
harness_dependencies = []
unit_tests = {'reference': [], 'kernels': [], 'harness': []}

subdir('reference')
subdir('kernels')
subdir('harness')

lockstep = executable('lockstep', 'harness/main.c', dependencies: harness, install: true,
  install_dir: program_folder,
  build_rpath: openblas_folder, install_rpath: openblas_folder)
alias_target('program', lockstep, program_modules)
subdir('harness/report/tests')
commands_page = [find_program('harness/runner/write-manual').full_path(), lockstep,
  meson.project_source_root() / 'docs/reference/commands.md']
run_target('update-commands', command: [shell, '-c', '"$0" "$1" >"$2"', commands_page])
test('commands_are_current', shell, suite: 'harness', args: ['-c',
  '"$0" "$1" | diff "$2" - || ! echo "out of date; run ninja -C build update-commands"',
  commands_page])
subdir('harness/tests/compatibility')
subdir('kernels/cuda/tests/cases')
subdir('tools/benches')
subdir('tools/jobs')

# A wheel has `python` twice. This copy is put on the path of other interpreters, which must not see
# the rest of site-packages.
foreach folder : ['cases', 'results/expectations', 'tools/adapters', 'python']
  install_subdir(folder, install_dir: bundled / folder, strip_directory: true,
    exclude_directories: ['tests', '__pycache__', '.mypy_cache', '.ruff_cache'],
    exclude_files: ['test', 'publish.py', 'pyproject.toml'])
endforeach
install_data('results/report.schema.json', install_dir: bundled / 'results')
if get_option('wheel')
  install_subdir('python/lockstep', install_dir: package, strip_directory: true,
    exclude_directories: '__pycache__')
  libraries = custom_target(input: lockstep, output: 'libraries', install: true,
    install_dir: package, command: [find_program('tools/copy-libraries'), '@INPUT@', '@OUTPUT@'])
  alias_target('wheel', libraries, program_modules, get_variable('kernel_timer', []))
else
  install_data('LICENSE', install_dir: get_option('datadir') / 'doc' / 'lockstep')
  install_subdir('docs', install_dir: get_option('datadir') / 'doc' / 'lockstep')
  import('pkgconfig').generate(name: 'lockstep', version: meson.project_version(),
    description: 'The header for writing a lockstep device module',
    extra_cflags: '-I${headers}', variables: 'headers=${includedir}',
    uninstalled_variables: {'headers': meson.project_source_root() / 'reference/include'})
  if not meson.is_cross_build()
    custom_target('manual', input: 'harness/runner/lockstep.1.in', output: 'lockstep.1',
      command: [find_program('harness/runner/write-manual'), lockstep, '@INPUT@'], capture: true,
      install: true, install_dir: get_option('mandir') / 'man1')
  endif
endif

parts = {'reference': reference, 'kernels': kernels, 'harness': harness}
foreach part, tests : unit_tests
  foreach unit : tests
    name = unit['name']
    test(name,
      executable('test_' + name, unit['sources'], 'reference/base/tests/main.c',
        dependencies: [parts[part], check, unit.get('dependencies', [])],
        build_by_default: false),
      suite: part,
      depends: unit.get('depends', []) +
        (unit.get('runs_program', false) ? [lockstep] + program_modules : []),
      env: {'LOCKSTEP_SOURCE': meson.project_source_root(),
            'LOCKSTEP_BUILD': meson.project_build_root()},
      timeout: 600)
  endforeach
endforeach
