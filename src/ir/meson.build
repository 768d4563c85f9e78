sources += files(
  'attribute.c',
  'clone.c',
  'edit.c',
  'ir.c',
  'literal.c',
  'schema.c',
  'sort.c',
  'text.c',
  'type.c',
  'verify.c',
)
