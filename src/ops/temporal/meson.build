sources += files(
  'attention.c',
  'cells.c',
  'flex_attention.c',
  'recurrent.c',
  'recurrent_backward.c',
  'rotary.c',
)
contracted_sources += files('activation.c', 'causal_conv.c', 'linear_attention.c')
