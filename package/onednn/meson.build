# Defines `onednn`. It comes from -Donednn_prefix, .deps/onednn, the system or conda-forge, in that
# order. Any but the system's is copied and installed with ampc, which thus outlives its source.

# What linking with the copy takes.
onednn_static_flags = []
private_build_dir = ''
library_rpath = ''
command_rpath = ''

probe = files('../../tools/onednn_probe.c')
onednn_prefix = get_option('onednn_prefix')
fetched = meson.current_build_dir() / 'conda'
if onednn_prefix != ''
  onednn_prefix = meson.project_source_root() / fs.expanduser(onednn_prefix)
elif fs.is_dir(meson.project_source_root() / '.deps/onednn')
  onednn_prefix = meson.project_source_root() / '.deps/onednn'
elif not cc.links(probe, args: '-ldnnl', name: 'the system\'s oneDNN 3.11 or newer')
  onednn_prefix = fetched
endif

if onednn_prefix == fetched and not fs.is_dir(fetched / 'lib')
  advice = ('ampc needs oneDNN 3.11 or newer, and the system has none. Pass -Donednn_prefix=DIR '
    + '(with pip: -Csetup-args=-Donednn_prefix=DIR), or let the build fetch it from conda-forge')
  if get_option('wrap_mode') == 'nodownload'
    error(advice + ', which --wrap-mode=nodownload forbids.')
  endif
  message('Fetching oneDNN from conda-forge')
  fetch = run_command(files('fetch'), fetched, check: false)
  if fetch.returncode() == 2
    error(advice + ' by installing micromamba, mamba or conda.')
  elif fetch.returncode() != 0
    error(advice + ', which failed:\n' + fetch.stderr())
  endif
endif

if onednn_prefix == ''
  onednn = cc.find_library('dnnl')
  subdir_done()
endif

libdnnl = onednn_prefix / 'lib/libdnnl.so'
if not fs.exists(libdnnl)
  libdnnl = onednn_prefix / 'lib64/libdnnl.so'
endif
headers = '-isystem' + onednn_prefix / 'include'
if not fs.exists(libdnnl) or not cc.links(probe, args: [headers, libdnnl], name: 'oneDNN 3.11 or newer')
  error('ampc needs a shared library of oneDNN 3.11 or newer, and found none in', onednn_prefix)
endif
if not find_program('patchelf', required: false).found()
  error('ampc needs patchelf to make its own copy of oneDNN; Debian, conda-forge and PyPI have it.')
endif

private_onednn = custom_target(
  'private_onednn',
  input: libdnnl,
  output: ['libampc-dnnl.so', 'support', 'licenses'],
  command: [bundle, 'onednn', '@INPUT@', '@OUTDIR@'],
  depend_files: bundle_sources,
  install: true,
  install_dir: [private_libdir, private_libdir, get_option('datadir') / 'doc/ampc'],
  install_tag: ['runtime', 'runtime', 'doc'],
)
onednn = declare_dependency(link_with: private_onednn[0], compile_args: headers)
onednn_static_flags = ['-L${libdir}/ampc', '-lampc-dnnl', '-Wl,-rpath,${libdir}/ampc']
private_build_dir = meson.current_build_dir()
library_rpath = '$ORIGIN/ampc'
command_rpath = '$ORIGIN' / private_libdir_from_command
