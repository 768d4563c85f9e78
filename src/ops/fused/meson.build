sources += files('attention.c', 'channel_norm.c', 'conv.c', 'epilogue.c', 'pool.c', 'product.c')
contracted_sources += files('attend.c', 'attend_backward.c', 'attend_blocks.c', 'columns.c', 'conv_taps.c', 'norm.c', 'scores.c')
