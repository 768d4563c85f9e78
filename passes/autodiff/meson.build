sources += files(
  'autodiff.c',
  'loss.c',
  'modes.c',
  'prepare.c',
  'simplify.c',
  'training.c',
  'untie.c',
  'weights.c',
)
