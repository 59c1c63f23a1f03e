harness_sources += files('backend.c', 'frame.c', 'launch.c', 'local.c', 'rank.c', 'rank_device.c',
  'remote_device.c', 'roster.c', 'status.c', 'team.c')

mpi = dependency('mpi', language: 'c', required: false, include_type: 'system')
if mpi.found()
  program_modules += shared_module('lockstep-mpi', 'mpi_module.c',
    include_directories: includes, dependencies: mpi, gnu_symbol_visibility: 'hidden',
    install: true, install_dir: companion_folder)
endif
