sources += files(
  'blocks.c',
  'gguf.c',
  'groups.c',
  'linear.c',
  'pack.c',
  'products.c',
)
