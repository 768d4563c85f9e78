# What `meson install` and a parent project get, besides the shared library and the command.

# The static library is one object in which all but the public symbols are local, so that names
# such as `fail` cannot clash with a host's. No section stays in a group, which a host's group of
# the same name would displace.
prelinked = custom_target(
  'prelinked.o',
  input: internals,
  output: 'prelinked.o',
  command: [
    cc.cmd_array(),
    ['-r', '-nostdlib', '-Wl,--force-group-allocation', '-o', '@OUTPUT@'],
    ['-Wl,--whole-archive', '@INPUT@', '-Wl,--no-whole-archive'],
    get_option('b_lto') ? ['-flto', cc.get_supported_link_arguments('-flinker-output=nolto-rel')] : [],
  ],
)
localized = custom_target(
  'ampc.o',
  input: prelinked,
  output: 'ampc.o',
  command: [find_program('objcopy'), '--wildcard', '--keep-global-symbol=ampc_*', '@INPUT@', '@OUTPUT@'],
)
libampc_static = static_library('ampc', localized, dependencies: dependencies, install: true)

meson.override_dependency('ampc', ampc_dep, static: false)
meson.override_dependency(
  'ampc',
  declare_dependency(link_with: libampc_static, include_directories: public_includes),
  static: true,
)

install_subdir('../include/ampc', install_dir: get_option('includedir'))

system_libraries = []
foreach each : dependencies
  if each.type_name() != 'internal'
    system_libraries += each
  endif
endforeach
import('pkgconfig').generate(
  name: 'ampc',
  description: 'Automatic mixed precision for ONNX models',
  # The loader does not search other prefixes, or not until ldconfig has run.
  libraries: ['-L${libdir}', '-lampc', get_option('prefix') == '/usr' ? [] : '-Wl,-rpath,${libdir}'],
  libraries_private: onednn_static_flags + system_libraries,
)

# Both are made from the command's help, so they cannot drift from it.
if meson.can_run_host_binaries()
  custom_target(
    'manual',
    input: ['ampc.1.in', 'ampc.bash.in'],
    output: ['ampc.1', 'ampc'],
    command: [python, files('manual.py'), ampc, '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: [get_option('mandir') / 'man1', get_option('datadir') / 'bash-completion/completions'],
    install_tag: ['man', 'runtime'],
  )
endif
