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

jansson = dependency('jansson')
dependencies = [
  jansson,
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

subdir('tests')
