project(
  'ampc',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'optimization=3', 'debug=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_DEFAULT_SOURCE',
  '-DAMPC_VERSION="@0@"'.format(meson.project_version()),
  '-fno-math-errno',
  '-fno-trapping-math',
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wvla',
    '-Wformat=2',
    '-Wno-format-truncation',
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

fs = import('fs')
python = [find_program('python3'), '-B']
bundle_sources = files('package/bundle.py', 'package/elf.py', 'package/notices.py')
bundle = [python, bundle_sources[0]]

# Where ampc's own modules are installed. The command finds them by a relative path if it can, so
# that a prefix may be moved.
private_libdir = get_option('libdir') / 'ampc'
prefix_from_command = ''
foreach _ : get_option('bindir').split('/')
  prefix_from_command = prefix_from_command / '..'
endforeach
if fs.is_absolute(get_option('bindir'))
  prefix_from_command = get_option('prefix')
endif
private_libdir_from_command = prefix_from_command / private_libdir

subdir('package/prerequisites')
subdir('package/onednn')

# With this flag clang links oneDNN's OpenMP library and ignores the pragmas, which Meson takes for
# no OpenMP at all. The sanitized build uses it.
openmp = '-fopenmp=libgomp' in get_option('c_args') ? declare_dependency() : dependency('openmp')
jansson = dependency('jansson')
dependencies = [
  jansson,
  onednn,
  openmp,
  dependency('threads'),
  cc.find_library('m'),
]
public_includes = include_directories('include')
includes = [public_includes, include_directories('.', 'src')]

sources = []
# Where a multiplication and an addition may become one instruction. Elsewhere each must round, as
# ONNX's formulas for coordinates and quantisation assume.
contracted_sources = []
subdir('src/base')
subdir('src/ir')
subdir('src/onnx')
subdir('src/ops')
subdir('src/data')
subdir('passes')
subdir('runtime')
subdir('src/compile')
subdir('src/generate')
subdir('src/measure')
subdir('src/calibrate')
subdir('src/check')
subdir('src/probe')
subdir('src/train')
subdir('src/report')
subdir('src/folder')
subdir('src/api')

contracted = static_library(
  'ampc_contracted',
  contracted_sources,
  c_args: '-ffp-contract=fast',
  include_directories: includes,
  dependencies: dependencies,
  gnu_symbol_visibility: 'hidden',
)

# Unit tests link this archive, since the shared library exports the public functions alone.
internals = static_library(
  'ampc_internals',
  sources,
  link_whole: contracted,
  include_directories: includes,
  dependencies: dependencies,
  gnu_symbol_visibility: 'hidden',
)

# Hidden visibility is not enough: GCC exports the resolvers of VECTORIZED functions regardless.
exports = 'src/api/exports.map'
libampc = shared_library(
  'ampc',
  link_whole: internals,
  dependencies: dependencies,
  link_args: '-Wl,--version-script=' + meson.project_source_root() / exports,
  link_depends: exports,
  version: meson.project_version(),
  soversion: 0, # raised only when a program built against an older release would break
  install: true,
  install_rpath: library_rpath,
)
ampc_dep = declare_dependency(link_with: libampc, include_directories: public_includes)

subdir('src/cli')
ampc = executable(
  'ampc',
  cli_sources,
  c_args: cli_arguments,
  include_directories: public_includes,
  link_with: internals,
  dependencies: [dependencies, cc.find_library('dl', required: false)],
  build_rpath: private_build_dir, # so that a copy of it runs too
  install: true,
  install_rpath: command_rpath,
)

mpi = dependency('mpi-c', 'ompi-c', 'mpich', required: get_option('mpi').disable_auto_if(get_option('wheel')))
if mpi.found()
  shared_module(
    'ampc-mpi',
    'src/cli/transport_mpi.c',
    name_prefix: '',
    dependencies: mpi,
    install: true,
    install_dir: private_libdir,
  )
endif

if not meson.is_subproject()
  subdir('python')
endif
if not get_option('wheel')
  subdir('package')
endif
if meson.is_subproject() or get_option('wheel')
  subdir_done()
endif

executable(
  'operator_table',
  'tools/operator_table.c',
  include_directories: includes,
  link_with: internals,
  dependencies: dependencies,
)

# The benchmarks compile this for the CPU at hand. It is listed so that the linters know its flags.
executable('limits', 'benchmarks/limits.c', dependencies: openmp, build_by_default: false)

subdir('examples')
subdir('tests')
