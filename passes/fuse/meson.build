sources += files(
  'absorb.c',
  'attention.c',
  'chains.c',
  'channels_last.c',
  'expansion.c',
  'fuse.c',
  'idioms.c',
  'join.c',
  'layers.c',
  'match.c',
  'ranks.c',
  'replace.c',
)
