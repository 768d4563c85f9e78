sources += files('quantize.c')
