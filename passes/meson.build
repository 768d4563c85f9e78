sources += files('infer.c', 'inline.c')
subdir('precision')
