cli_sources = files(
  'arguments.c',
  'main.c',
  'messages.c',
  'print.c',
)
