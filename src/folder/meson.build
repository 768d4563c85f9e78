sources += files(
  'contents.c',
  'folder.c',
  'interfaces.c',
  'old_output.c',
  'options.c',
)
