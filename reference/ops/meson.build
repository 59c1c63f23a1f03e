reference_sources += files(
  'attention_kernels.c', 'attention_tile.c', 'cross_entropy_kernels.c',
  'data_kinds.c', 'evaluate.c', 'exponentials.c', 'kernel.c', 'layer_norm_error.c', 'manual.c',
  'matmul_audit.c', 'matmul_error.c', 'matmul_sizes.c', 'matmul_tile.c', 'op.c', 'rules.c',
  'sample.c', 'sample_pattern.c', 'sample_values.c', 'store.c', 'terms.c')
# The families of ops.
reference_sources += files(
  'attention.c',
  'activation.c', 'arithmetic.c', 'collective.c', 'cross_entropy.c', 'dropout.c', 'embedding.c',
  'layer_norm.c', 'layout.c', 'loss.c', 'marker.c', 'matmul.c', 'optimizer.c', 'reduction.c',
  'slice.c', 'softmax.c', 'spread.c', 'unary.c', 'update.c')
reference_sources += files('quantize.c', 'routing.c', 'scaled_matmul.c', 'transfer.c')
op_trials = files('tests/trial.c')
foreach name : ['audit', 'gradients', 'modes', 'rules', 'values']
  reference_tests += {'name': 'op_' + name, 'sources': files('tests/test_' + name + '.c') + op_trials,
                      'dependencies': name == 'values' ? [mpfr] : []}
endforeach
reference_tests += {'name': 'op_manual', 'sources': files('tests/test_manual.c')}
