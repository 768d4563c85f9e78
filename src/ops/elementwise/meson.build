sources += files('elementwise.c')
