sources += files(
  'activation.c',
  'backend.c',
  'conv.c',
  'kernel.c',
  'layout.c',
  'matmul.c',
  'normalize.c',
  'pool.c',
  'primitive.c',
  'softmax.c',
  'weights.c',
)
