sources += files('conv.c', 'depthwise.c', 'epilogue.c', 'expanding.c', 'matmul.c', 'pool.c')
contracted_sources += files('attention.c', 'norm.c', 'winograd.c')
