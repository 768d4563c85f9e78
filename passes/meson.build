sources += files(
  'dead_code.c',
  'fold.c',
  'freeze_defaults.c',
  'infer.c',
  'inline.c',
  'stale_shapes.c',
  'widen.c',
)
subdir('autodiff')
subdir('fuse')
subdir('precision')
subdir('raise_opset')
