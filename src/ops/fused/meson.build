sources += files('attention.c', 'conv.c', 'epilogue.c', 'matmul.c', 'norm.c', 'windows.c')
