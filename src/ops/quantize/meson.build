sources += files(
  'linear.c',
  'products.c',
)
