sources += files('det.c', 'einsum.c', 'equation.c', 'gemm.c', 'matmul.c', 'matrix.c')
