sources += files(
  'arena.c',
  'budget.c',
  'error.c',
  'half.c',
  'input_file.c',
  'json.c',
  'lock.c',
  'map.c',
  'output_file.c',
  'parallel.c',
  'recycler.c',
  'text.c',
)
