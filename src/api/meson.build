sources += files(
  'contents.c',
  'convert.c',
  'entry.c',
  'json.c',
  'model.c',
  'options.c',
  'plan_read.c',
  'plan_write.c',
  'report.c',
  'summary.c',
)
