sources += files(
  'cache.c',
  'constants.c',
  'executor.c',
  'frame.c',
  'guard.c',
  'kernels.c',
  'lane.c',
  'memory_plan.c',
  'plan.c',
  'program.c',
  'run.c',
  'support.c',
)
subdir('dnnl')
subdir('optim')
