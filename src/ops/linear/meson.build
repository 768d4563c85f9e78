sources += files('conv.c', 'det.c', 'einsum.c', 'equation.c', 'gemm.c', 'matmul.c', 'matrix.c')
