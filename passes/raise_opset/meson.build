sources += files('adapters.c', 'raise_opset.c', 'ranks.c', 'resize.c', 'rewrite.c', 'scan.c')
