sources += files(
  'backend.c',
  'code_cache.c',
  'conv.c',
  'isa.c',
  'matmul.c',
  'operation.c',
  'primitive.c',
  'reorder.c',
)
