cli_sources = files(
  'arguments.c',
  'bench.c',
  'check.c',
  'convert.c',
  'convert_folder.c',
  'explain.c',
  'generate.c',
  'inspect.c',
  'main.c',
  'messages.c',
  'paths.c',
  'print.c',
  'process_group.c',
  'run.c',
  'summary.c',
  'train.c',
  'train_print.c',
)

# Where the command finds its MPI module once installed, from its own folder.
cli_arguments = '-DAMPC_MODULE_FOLDER="@0@"'.format(private_libdir_from_command)
