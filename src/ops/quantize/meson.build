sources += files(
  'gguf.c',
  'linear.c',
  'pack.c',
  'products.c',
)
