sources += files(
  'backend.c',
  'conv.c',
  'isa.c',
  'matmul.c',
  'operation.c',
  'primitive.c',
  'reorder.c',
)
