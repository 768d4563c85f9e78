sources += files('gemm.c', 'linear.c', 'matmul.c', 'matrix.c')
