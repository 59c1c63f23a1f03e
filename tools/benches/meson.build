foreach name : ['time_blas', 'time_matmul', 'time_steps']
  executable(name, name + '.c', dependencies: harness, build_rpath: openblas_folder)
endforeach
