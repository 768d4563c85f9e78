sources += files('policy.c')
