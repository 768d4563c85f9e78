sources += files(
  'autodiff.c',
  'loss.c',
  'modes.c',
  'simplify.c',
  'training.c',
  'untie.c',
  'weights.c',
)
