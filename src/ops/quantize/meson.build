sources += files(
  'gguf.c',
  'groups.c',
  'linear.c',
  'pack.c',
  'products.c',
)
