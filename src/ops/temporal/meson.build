sources += files('temporal.c')
