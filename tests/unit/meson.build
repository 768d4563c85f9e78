unit_sources = files(
  'support.c',
  'test_registry.c',
)

unit_tests = executable(
  'unit_tests',
  unit_sources,
  include_directories: includes,
  link_with: internals,
  dependencies: dependencies + criterion,
)
test('unit', unit_tests, timeout: 300)
