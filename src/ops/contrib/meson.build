sources += files(
  'activations.c',
  'attention.c',
  'expansion.c',
  'group_query.c',
  'key_mask.c',
  'norms.c',
  'products.c',
  'quantized.c',
)
