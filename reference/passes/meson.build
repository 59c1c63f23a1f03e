reference_sources += files('accumulate.c', 'amp.c', 'backward.c', 'clip.c', 'compile.c', 'masks.c',
  'optimizer.c', 'partition.c', 'pass.c', 'placement.c', 'recompute.c', 'shard.c', 'sync.c',
  'unscale.c')
