cli_sources = files(
  'arguments.c',
  'inspect.c',
  'main.c',
  'messages.c',
  'print.c',
)
