sources += files('signal.c')
