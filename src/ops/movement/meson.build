sources += files('movement.c')
