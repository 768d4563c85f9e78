cli_sources = files(
  'arguments.c',
  'bench.c',
  'check.c',
  'convert.c',
  'explain.c',
  'inspect.c',
  'job.c',
  'main.c',
  'messages.c',
  'print.c',
  'run.c',
  'train.c',
  'train_print.c',
)

# Where the command finds its MPI module once installed, from its own folder.
module_folder = get_option('libdir') / 'ampc'
module_path = ''
foreach _ : get_option('bindir').split('/')
  module_path = module_path / '..'
endforeach
module_path = (fs.is_absolute(get_option('bindir')) ? get_option('prefix') : module_path) / module_folder
cli_arguments = '-DAMPC_MODULE_FOLDER="@0@"'.format(module_path)
