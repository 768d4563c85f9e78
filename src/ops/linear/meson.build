sources += files('det.c', 'einsum.c', 'equation.c', 'gemm.c', 'grouped.c', 'matmul.c', 'matrix.c')
