sources += files(
  'cumulative.c',
  'fold.c',
  'locate.c',
  'ngrams.c',
  'panel.c',
  'reduce.c',
)
