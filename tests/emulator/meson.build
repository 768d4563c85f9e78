shared_module(
  'emulator',
  'cpu.c',
  'decode.c',
  'tiles.c',
  'vectors.c',
  name_prefix: '',
  c_args: '-D_GNU_SOURCE',
  gnu_symbol_visibility: 'hidden',
)
