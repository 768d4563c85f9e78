sources += files(
  'channel_norm.c',
  'global_pool.c',
  'layer_norm.c',
  'loss.c',
  'plain_norm.c',
  'pool.c',
  'reals.c',
  'unpool.c',
  'window.c',
)
contracted_sources += files('softmax.c')
