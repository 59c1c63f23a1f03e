reference_sources += files('accumulate.c', 'amax.c', 'amp.c', 'backward.c', 'clip.c', 'compile.c',
  'cut.c', 'fp8.c', 'gather.c', 'leaves.c', 'masks.c', 'optimizer.c', 'partition.c', 'pass.c',
  'placement.c', 'recompute.c', 'schedule.c', 'shard.c', 'stages.c', 'sync.c', 'unscale.c')

test_model = files('tests/model.c')
foreach name : ['passes', 'random_graphs']
  reference_tests += {'name': name, 'sources': [files('tests/test_' + name + '.c'), test_model]}
endforeach
