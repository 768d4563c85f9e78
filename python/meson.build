# The Python package. Outside a wheel's build it is only the extension, for the tests.

is_wheel = get_option('wheel')
interpreter = is_wheel ? import('python').find_installation(pure: false) : python[0]
ask = [interpreter.full_path(), '-c', 'import sysconfig; print(sysconfig.get_path("include"))']
python_headers = '-isystem' + run_command(ask, check: true).stdout().strip()
if not cc.has_header_symbol('Python.h', 'PyType_GetName', args: python_headers)
  assert(not is_wheel, 'The package needs the headers of Python 3.11 or newer (Debian: python3-dev).')
  subdir_done()
endif

extension = shared_module(
  '_native',
  files(
    'native/generate.c',
    'native/loop.c',
    'native/memory.c',
    'native/model.c',
    'native/module.c',
    'native/options.c',
    'native/session.c',
    'native/tensors.c',
    'native/trainer.c',
  ),
  name_prefix: '',
  c_args: python_headers,
  dependencies: [ampc_dep, openmp, dependency('threads')],
  gnu_symbol_visibility: 'hidden',
)
if not is_wheel
  subdir_done()
endif

package_dir = interpreter.get_install_dir() / 'ampc'
custom_target(
  'bundle',
  input: [extension, ampc],
  output: ['_native.abi3.so', 'lib'],
  command: [bundle, 'wheel', '@INPUT@', private_build_dir / 'licenses', '@OUTDIR@'],
  depend_files: bundle_sources,
  install: true,
  install_dir: package_dir,
  install_tag: 'python-runtime',
)
install_subdir(
  'ampc',
  exclude_directories: '__pycache__',
  install_dir: interpreter.get_install_dir(),
  install_tag: 'python-runtime',
)
interpreter.install_sources('_ampc_command.py')
