sources += files('calibrate.c', 'search.c', 'shares.c')
