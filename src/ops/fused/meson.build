sources += files('conv.c', 'depthwise.c', 'epilogue.c', 'matmul.c', 'pool.c')
contracted_sources += files('attention.c', 'norm.c', 'winograd.c')
