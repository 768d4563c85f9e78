sources += files(
  'arguments.c',
  'gather.c',
  'generate.c',
  'indexing.c',
  'movement.c',
  'rearrange.c',
  'slice.c',
  'strided.c',
  'views.c',
)
