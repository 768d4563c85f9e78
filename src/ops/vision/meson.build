sources += files('vision.c')
