sources += files('reduce.c')
