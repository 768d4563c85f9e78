sources += files(
  'check.c',
  'entry.c',
  'generate.c',
  'model.c',
  'options.c',
  'paths.c',
  'samples.c',
  'scaler.c',
  'session.c',
  'tensors.c',
  'trainer.c',
)
