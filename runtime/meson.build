sources += files(
  'cache.c',
  'executor.c',
  'frame.c',
  'memory_plan.c',
  'plan.c',
  'program.c',
  'support.c',
)
subdir('dnnl')
