sources += files('activation.c', 'attention.c', 'cells.c', 'recurrent.c', 'rotary.c')
