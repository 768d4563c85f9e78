sources += files(
  'autodiff.c',
  'caches.c',
  'loss.c',
  'modes.c',
  'prepare.c',
  'simplify.c',
  'training.c',
  'untie.c',
  'weights.c',
)
