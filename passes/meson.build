sources += files('infer.c', 'inline.c')
subdir('precision')
subdir('raise_opset')
