sources += files(
  'check.c',
  'comparison.c',
  'exact.c',
  'fault.c',
  'fault_text.c',
  'fix.c',
  'match.c',
  'recording.c',
  'same_text.c',
  'trace.c',
)
