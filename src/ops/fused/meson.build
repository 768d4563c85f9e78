sources += files('attention.c', 'chain.c', 'channel_norm.c', 'conv.c', 'epilogue.c', 'group_norm.c', 'pool.c', 'product.c', 'product_sum.c', 'rotary.c')
contracted_sources += files('attend.c', 'attend_backward.c', 'attend_blocks.c', 'columns.c', 'conv_taps.c', 'norm.c', 'scores.c')
