cli_sources = files(
  'arguments.c',
  'bench.c',
  'check.c',
  'convert.c',
  'explain.c',
  'inspect.c',
  'main.c',
  'messages.c',
  'print.c',
  'run.c',
)
