sources += files(
  'check.c',
  'comparison.c',
  'exact.c',
  'fault.c',
  'fault_text.c',
  'fix.c',
  'match.c',
  'recording.c',
  'trace.c',
)
