sources += files('distributions.c', 'dropout.c', 'generator.c')
