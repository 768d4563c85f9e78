sources += files('difference.c', 'eval_set.c', 'ranges.c', 'strict_model.c')
