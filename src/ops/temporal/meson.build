sources += files('activation.c', 'attention.c', 'cells.c', 'flex_attention.c', 'recurrent.c', 'rotary.c')
contracted_sources += files('causal_conv.c', 'linear_attention.c')
