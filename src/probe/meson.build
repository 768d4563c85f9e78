sources += files(
  'examples.c',
  'make_up.c',
  'probe.c',
  'repair.c',
  'signals.c',
  'units.c',
  'warnings.c',
)
