project(
  'ampc',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'werror=true', 'optimization=3', 'debug=true'],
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
onednn_prefix = get_option('onednn_prefix')
if onednn_prefix == '' and fs.is_dir('.deps/onednn')
  onednn_prefix = '.deps/onednn'
endif
if onednn_prefix == ''
  onednn = cc.find_library('dnnl', required: false)
else
  onednn_prefix = meson.project_source_root() / fs.expanduser(onednn_prefix)
  onednn_libraries = onednn_prefix / 'lib'
  if not fs.is_dir(onednn_libraries)
    onednn_libraries = onednn_prefix / 'lib64'
  endif
  onednn = declare_dependency(
    dependencies: cc.find_library('dnnl', dirs: onednn_libraries, required: false),
    compile_args: ['-isystem' + onednn_prefix / 'include'],
    # conda-forge's build needs the libstdc++ beside it. An RPATH, unlike a RUNPATH, also wins over
    # the system's copy when another library, such as a sanitizer's, asks for libstdc++ first.
    link_args: ['-Wl,-rpath,' + onednn_libraries, '-Wl,--disable-new-dtags'],
  )
endif
if not cc.links(files('tools/onednn_probe.c'), dependencies: onednn, name: 'oneDNN 3.11 or newer')
  error(
    'ampc needs oneDNN 3.11 or newer, and found none',
    onednn_prefix == '' ? 'on the system.' : 'in @0@.'.format(onednn_prefix),
    'Run tools/ampc once to install it into .deps/onednn, or pass -Donednn_prefix=DIR.',
  )
endif

jansson = dependency('jansson')
dependencies = [
  jansson,
  onednn,
  dependency('openmp'),
  dependency('threads'),
  cc.find_library('m'),
]
public_includes = include_directories('include')
includes = [public_includes, include_directories('.', 'src')]

sources = []
subdir('src/base')
subdir('src/ir')
subdir('src/onnx')
subdir('src/ops')
subdir('src/data')
subdir('passes')
subdir('runtime')
subdir('src/api')

# Unit tests link this archive, since the shared library exports the public functions alone.
internals = static_library(
  'ampc',
  sources,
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
  install: true,
)
install_subdir('include/ampc', install_dir: get_option('includedir'))
import('pkgconfig').generate(libampc, description: 'Automatic mixed precision for ONNX models')

subdir('src/cli')
ampc = executable(
  'ampc',
  cli_sources,
  include_directories: public_includes,
  link_with: internals,
  dependencies: dependencies,
  install: true,
)

executable(
  'operator_table',
  'tools/operator_table.c',
  include_directories: includes,
  link_with: internals,
  dependencies: dependencies,
)

subdir('tests')
