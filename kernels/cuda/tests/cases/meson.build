if not is_variable('stand_in_module')
  subdir_done()
endif

suite_folder = meson.project_source_root() / 'cases'
parallel_cases = [suite_folder / 'kernels/collectives.lua', suite_folder / 'paddle/custom_backward.lua']
runs = {
  'several_gpus': ['exercised"', suite_folder / 'kernels', suite_folder / 'paddle'],
  'one_gpu': ['not exercised: ranks shared a GPU', '--option', 'gpus=1', parallel_cases],
  'two_processes': ['exercised, between processes', '--option', 'gpus=1', '--launcher', 'local',
    '--option', 'nccl=loopback', suite_folder / 'paddle/custom_backward.lua'],
  'stages_and_experts': ['exercised"', '--filter', 'ep=2,pp=2', '--filter', 'dp=2,ep=2,zero=3',
    suite_folder / 'parallel/experts.lua'],
}
run_cases = find_program('run')
foreach name, arguments : runs
  test('cuda_cases_' + name, run_cases, args: [lockstep, stand_in_module, arguments],
    suite: 'cuda', timeout: 900)
endforeach
test('cuda_cases_posing', find_program('pose'), args: [lockstep, stand_in_module],
  suite: 'cuda', timeout: 900)
