sources += files('blocked.c', 'panels.c', 'strip_avx2.c', 'strip_avx512.c', 'strip_plain.c')
