sources += files(
  'autodiff.c',
  'caches.c',
  'codes.c',
  'loss.c',
  'modes.c',
  'prepare.c',
  'recompute.c',
  'routes.c',
  'simplify.c',
  'training.c',
  'untie.c',
  'weights.c',
)
