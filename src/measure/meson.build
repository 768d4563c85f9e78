sources += files('class_scores.c', 'difference.c', 'eval_set.c', 'ranges.c', 'strict_model.c')
