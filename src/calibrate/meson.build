sources += files('calibrate.c', 'fit_ranges.c', 'search.c', 'shares.c')
