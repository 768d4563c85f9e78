sources += files('layers.c', 'window.c')
