sources += files(
  'attribute.c',
  'clone.c',
  'codes.c',
  'edit.c',
  'ir.c',
  'literal.c',
  'quantized.c',
  'schema.c',
  'sort.c',
  'text.c',
  'type.c',
  'verify.c',
)
