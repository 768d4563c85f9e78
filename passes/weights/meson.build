sources += files(
  'catalog.c',
  'formulas.c',
  'kinds.c',
  'layers.c',
  'linear.c',
  'matrices.c',
  'modules.c',
  'tables.c',
)
