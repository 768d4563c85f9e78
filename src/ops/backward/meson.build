sources += files(
  'einsum.c',
  'gather.c',
  'grid.c',
  'likelihood.c',
  'moved.c',
  'objective.c',
  'plain_norm.c',
  'pool.c',
  'reduce.c',
  'resize.c',
  'softmax.c',
  'sum_to.c',
)
