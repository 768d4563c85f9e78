sources += files(
  'autodiff.c',
  'lineage.c',
  'loss.c',
  'modes.c',
  'simplify.c',
  'storage.c',
  'training.c',
  'untie.c',
  'weights.c',
)
