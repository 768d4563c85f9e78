sources += files('channels.c', 'control.c', 'optional.c', 'pieces.c', 'sequence.c')
