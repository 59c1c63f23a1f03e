# Without traps the compiler may turn branches into selects, and so vectorise. No value changes.
cpu_args = ['-fno-trapping-math']
# On x86-64, glibc's -lm also brings in its vector library.
if cc.has_function('_ZGVdN8v_expf', dependencies: libm)
  cpu_args += '-DLS_HAVE_LIBMVEC'
endif
cpu_options = get_option('optimization') == '2' ? ['optimization=3'] : []

# The kernels that compute are written once, on the type `real`, and built for f32 and for f64.
cpu_arithmetic = files('attention.c', 'losses.c', 'matmul.c', 'pointwise.c', 'reduce.c',
  'routing.c', 'rows.c', 'update.c')
foreach bits : ['32', '64']
  kernels_objects += static_library('cpu_f' + bits, cpu_arithmetic,
    c_args: cpu_args + ['-DLS_REAL_BITS=' + bits], override_options: cpu_options,
    dependencies: reference).extract_all_objects(recursive: false)
endforeach

kernels_objects += static_library('cpu',
  files('collectives.c', 'convert.c', 'device.c', 'exp.c', 'fp8.c', 'layout.c',
    'spread.c', 'tensor_core.c', 'walk.c'),
  c_args: cpu_args, override_options: cpu_options,
  dependencies: reference).extract_all_objects(recursive: false)

kernels_tests += {'name': 'cpu_convert', 'sources': files('tests/test_convert.c')}
kernels_tests += {'name': 'tensor_core', 'sources': files('tests/test_tensor_core.c')}
kernels_tests += {'name': 'cpu_ops', 'sources': files('tests/test_ops.c')}
kernels_tests += {'name': 'cpu_bounds', 'sources': files('tests/test_bounds.c') + op_trials}
foreach name : ['long_products', 'long_sums']
  kernels_tests += {'name': name,
                    'sources': files('tests/test_' + name + '.c', 'tests/orders.c') + op_trials}
endforeach
