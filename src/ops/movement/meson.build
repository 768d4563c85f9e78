sources += files(
  'arguments.c',
  'gather.c',
  'generate.c',
  'indexing.c',
  'pad.c',
  'ranking.c',
  'rearrange.c',
  'scatter.c',
  'search.c',
  'slice.c',
  'strided.c',
  'views.c',
)
