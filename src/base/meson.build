sources += files(
  'arena.c',
  'error.c',
  'half.c',
  'input_file.c',
  'map.c',
  'output_file.c',
  'parallel.c',
  'text.c',
)
