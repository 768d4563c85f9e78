sources += files(
  'dead_code.c',
  'expand.c',
  'fold.c',
  'fold_quantized.c',
  'freeze_defaults.c',
  'gather_words.c',
  'infer.c',
  'inline.c',
  'lower_types.c',
  'stale_shapes.c',
  'store_halves.c',
  'tie_weights.c',
)
subdir('autodiff')
subdir('fuse')
subdir('precision')
subdir('raise_opset')
