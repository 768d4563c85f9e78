sources += files('entry.c', 'model.c', 'options.c')
