sources += files('random.c')
