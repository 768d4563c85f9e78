sources += files(
  'backend.c',
  'blocked.c',
  'code_panels.c',
  'conv.c',
  'depthwise.c',
  'evenness.c',
  'expanding.c',
  'narrow.c',
  'recurrent.c',
  'strip_avx2.c',
  'strip_avx512.c',
  'strip_plain.c',
  'work.c',
)
contracted_sources += files('winograd.c', 'winograd_maps.c', 'winograd_results.c')
