reference_sources += files('accumulate.c', 'amp.c', 'backward.c', 'clip.c', 'compile.c', 'masks.c',
  'optimizer.c', 'partition.c', 'pass.c', 'placement.c', 'recompute.c', 'shard.c', 'sync.c',
  'unscale.c')
# For ZeRO-3 and pipelines.
reference_sources += files('cut.c', 'gather.c', 'schedule.c', 'stages.c')
# For FP8.
reference_sources += files('amax.c', 'fp8.c')

test_model = files('tests/model.c')
foreach name : ['passes', 'random_graphs']
  reference_tests += {'name': name, 'sources': [files('tests/test_' + name + '.c'), test_model]}
endforeach
