sources += files(
  'layers.c',
  'tables.c',
)
