# Meson's own CUDA language tracks no headers, so nvcc runs as a custom target.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif

cuda_root = run_command('realpath', nvcc.full_path(), check: true).stdout().strip()
cuda_root = import('fs').parent(import('fs').parent(cuda_root))
cuda_library_dirs = [cuda_root / 'lib64', cuda_root / 'lib']
cuda_include_args = []
foreach folder : [cuda_root / 'include', get_option('nccl_include')]
  if folder not in ['', '/usr/include']
    cuda_include_args += '-isystem' + folder
  endif
endforeach
cuda_headers = declare_dependency(compile_args: cuda_include_args, include_directories: includes)

# The runtime is linked in, so that a GPU host needs only the driver and cuBLAS.
cudart = cc.find_library('cudart_static', dirs: cuda_library_dirs, required: get_option('cuda'))
cublas = cc.find_library('cublas', dirs: cuda_library_dirs, required: get_option('cuda'))
cublas_lt = cc.find_library('cublasLt', dirs: cuda_library_dirs, required: get_option('cuda'))
cuda_is_recent = cc.compiles(
  '#include <cuda_runtime_api.h>\n_Static_assert(CUDART_VERSION >= 12020, "");',
  dependencies: cuda_headers, name: 'CUDA 12.2 or later')
get_option('cuda').require(cuda_is_recent, error_message: 'CUDA 12.2 or later is needed')
if not (cudart.found() and cublas.found() and cublas_lt.found() and cuda_is_recent)
  subdir_done()
endif
has_nccl = cc.has_header('nccl.h', dependencies: cuda_headers, required: get_option('nccl'))

cuda_families = ['elementwise', 'broadcast', 'reduction', 'softmax', 'layer_norm', 'dropout',
  'embedding', 'movement', 'update', 'optimizer', 'spread', 'routing', 'fp8', 'attention']
cuda_host_sources = files('copy_collective.c', 'cuda_device.c', 'describe.c', 'discovery.c',
  'gpu.c', 'options.c', 'pool.c', 'routes.c', 'staging.c', 'ops/matmul.c', 'ops/table.c',
  'ops/fp8_product.c',
  has_nccl ? 'nccl_library.c' : 'nccl_absent.c', '../../reference/base/error.c')

# Without fused multiply-adds, the kernels round where their source says.
nvcc_args = ['-std=c++17', '-O2', '--fmad=false',
  '-I', meson.project_source_root(), '-I', meson.project_source_root() / 'reference/include',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics']
if get_option('werror')
  nvcc_args += '--Werror=all-warnings'
endif
foreach code : get_option('gpu_architectures')
  nvcc_args += '-gencode=arch=compute_@0@,code=@1@'.format(code.split('_')[1], code)
endforeach

cuda_objects = []
foreach family : cuda_families
  cuda_objects += custom_target(input: 'ops' / family + '.cu', output: family + '.o',
    depfile: family + '.d',
    command: [nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach

# The runtime starts threads and exit handlers, so the module must stay mapped.
cuda_link_args = ['-Wl,-z,nodelete',
  '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']
if get_option('b_sanitize') == 'none'
  cuda_link_args += '-Wl,-z,defs'
endif
cuda_module = shared_module('lockstep-cuda', 'module.c', 'cards.c', cuda_host_sources,
  cuda_objects,
  dependencies: [cuda_headers, cudart, cublas, cublas_lt, libm, libdl, threads,
    cc.find_library('rt', required: false)],
  link_args: cuda_link_args,
  link_depends: 'exports.map',
  install: true, install_dir: companion_folder,
  install_rpath: ':'.join(cuda_library_dirs))

program_modules += cuda_module

kernel_timer = executable('time-kernels', 'time_kernels.c', '../../reference/base/error.c',
  include_directories: includes, dependencies: libdl,
  install: true, install_dir: companion_folder)

subdir('tests')
