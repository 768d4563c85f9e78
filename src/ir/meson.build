sources += files(
  'attribute.c',
  'clone.c',
  'edit.c',
  'ir.c',
  'literal.c',
  'schema.c',
  'sort.c',
  'text_parse.c',
  'text_print.c',
  'text_syntax.c',
  'type.c',
  'verify.c',
)
