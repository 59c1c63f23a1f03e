# The stand-ins switch fibers in x86-64 assembly, and implement nccl.h.
if not (has_nccl and host_machine.cpu_family() == 'x86_64'
        and add_languages('cpp', required: false, native: false))
  message('The CUDA device will not be tested: that takes x86-64, a C++ compiler and nccl.h')
  subdir_done()
endif

# Line numbers are enough for a sanitizer's report, and full debug data doubles the build's time.
# GCC 12's vectoriser takes a pack's alignment into the branch for packs that lack it.
stand_in = {
  'cpp_args': ['-g1', '-ffp-contract=off', '-fno-exceptions', '-fno-strict-aliasing',
    '-fno-tree-vectorize', '-Wno-unknown-pragmas', '-Wno-missing-field-initializers',
    '-include', 'kernels/cuda/tests/stand_in/kernel_language.h'],
  'override_options': ['cpp_std=gnu++17', 'debug=false'],
  'gnu_symbol_visibility': 'hidden',
  'dependencies': [cuda_headers, openblas, libdl, cc.find_library('rt', required: false)],
  'build_by_default': false,
}

# Meson knows a source's language by its suffix.
kernel_sources = []
foreach family : cuda_families
  kernel_sources += custom_target(output: family + '.cpp', capture: true,
    command: ['echo', '#include "kernels/cuda/ops/@0@.cu"'.format(family)])
endforeach
device_on_host = static_library('device-on-host', cuda_host_sources, kernel_sources,
  pic: true, kwargs: stand_in)
# Nothing refers to lockstep_extend, so it is linked with the stand-ins, which are taken whole.
stand_ins = static_library('stand-ins', 'stand_in/cublas.cpp', 'stand_in/memory.cpp',
  'stand_in/module.cpp', 'stand_in/nccl.cpp', 'stand_in/runtime.cpp', 'stand_in/threads.cpp',
  'stand_in/cublas_lt.cpp', '../cards.c', pic: true, kwargs: stand_in)
stand_in_module = shared_module('cuda-stand-in',
  link_whole: stand_ins, link_with: device_on_host, kwargs: stand_in)

# Each of these modules has one real source file with a bug planted in it, which the linker takes
# in place of the library's.
bugs = {
  'missing-synchronise': ['cuda_device.c', 'if (!wait_for_streams(', 'if (!is_sound('],
  'host-read': ['staging.c', '.pinned = pinned', '.pinned = from'],
  'leading-dimension': ['ops/matmul.c', 'p->transpose_a ? p->m : p->k', 'p->k'],
  'missing-barrier': ['ops/movement.cu', '__syncthreads();', ''],
  'missing-event': ['copy_collective.c', 'meet(group, error) && serve_all', 'serve_all'],
  'unset-stream': ['ops/matmul.c', 'handle, gpu->stream', 'handle, NULL'],
  'wrong-gpu': ['gpu.c', 'error, cudaSetDevice, gpu->ordinal', 'error, cudaSetDevice, 0'],
}
plant = find_program('plant')
planted_modules = []
foreach bug, change : bugs
  source = custom_target(input: '..' / change[0],
    output: bug + (change[0].endswith('.cu') ? '.cpp' : '.c'),
    command: [plant, '@INPUT@', '@OUTPUT@', change[1], change[2]])
  planted_modules += shared_module(bug, source,
    link_whole: stand_ins, link_with: device_on_host, kwargs: stand_in)
endforeach

cuda_rig = static_library('cuda-rig', 'rig.c', '../../../reference/base/tests/main.c',
  dependencies: [reference, check], build_by_default: false)
cuda_tests = {'ops': [], 'huge': [], 'device': cuda_module, 'planted': planted_modules,
  'processes': []}
foreach name, modules : cuda_tests
  test('cuda_' + name,
    executable('test_cuda_' + name, 'test_@0@.c'.format(name),
      link_with: cuda_rig, dependencies: [reference, check, libdl], build_by_default: false),
    depends: [stand_in_module, modules], suite: 'cuda',
    env: {'LOCKSTEP_BUILD': meson.project_build_root()}, timeout: 600)
endforeach
