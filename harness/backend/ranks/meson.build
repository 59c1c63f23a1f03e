harness_sources += files('backend.c', 'keeper.c', 'launch.c', 'launcher.c', 'local.c', 'message.c',
  'mpi_choice.c', 'rank.c', 'rank_device.c', 'remote_call.c', 'remote_device.c',
  'rendezvous.c', 'roster.c', 'team.c')

mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
if mpi.found()
  program_modules += shared_module('lockstep-mpi', 'mpi_module.c',
    include_directories: includes, dependencies: mpi, gnu_symbol_visibility: 'hidden',
    install: true, install_dir: companion_folder)
endif
# It links with no MPI: the program loads one before it.
if not get_option('mpi').disabled()
  program_modules += shared_module('lockstep-mpich', 'mpi_module.c', c_args: '-DLS_MPICH_ABI',
    include_directories: includes, gnu_symbol_visibility: 'hidden', install: true,
    install_dir: companion_folder)
endif

saboteur = shared_module('saboteur', 'tests/saboteur.c', name_prefix: '', dependencies: kernels,
  build_by_default: false)
can_launch = mpi.found() and find_program('mpirun', required: false).found()
harness_tests += {'name': 'rank_messages', 'sources': files('tests/test_messages.c')}
harness_tests += {'name': 'launchers',
  'sources': files('tests/test_launchers.c', '../../runner/tests/scratch.c'),
  'dependencies': declare_dependency(compile_args: can_launch ? ['-DLS_TEST_MPI'] : []),
  'runs_program': true, 'depends': [saboteur]}
