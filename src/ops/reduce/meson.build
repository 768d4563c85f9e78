sources += files(
  'cumulative.c',
  'fold.c',
  'locate.c',
  'panel.c',
  'reduce.c',
)
