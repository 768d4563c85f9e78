sources += files('layers.c')
