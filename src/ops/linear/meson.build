sources += files('linear.c')
