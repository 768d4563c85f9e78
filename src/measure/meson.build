sources += files(
  'class_scores.c',
  'difference.c',
  'eval_set.c',
  'noise.c',
  'ranges.c',
  'strict_model.c',
  'ties.c',
  'tolerances.c',
)
