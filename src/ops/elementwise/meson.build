sources += files(
  'arithmetic.c',
  'cast.c',
  'comparison.c',
  'derivative.c',
  'formula.c',
  'logic.c',
  'map.c',
  'power.c',
  'rounding.c',
  'transcendental.c',
)
contracted_sources += files('activation.c')
