reference_sources += files(
  'evaluate.c', 'functions.c', 'kernel.c', 'op.c', 'rules.c', 'sample.c', 'store.c',
  'activation.c', 'arithmetic.c', 'collective.c', 'dropout.c', 'embedding.c', 'layer_norm.c',
  'layout.c', 'loss.c', 'marker.c', 'matmul.c', 'optimizer.c', 'reduction.c', 'softmax.c',
  'unary.c', 'update.c')
