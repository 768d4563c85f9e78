sources += files('control.c', 'channels.c')
