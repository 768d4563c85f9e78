sources += files('backend.c')
