sources += files(
  'blocks.c',
  'gguf.c',
  'linear.c',
  'pack.c',
  'products.c',
)
