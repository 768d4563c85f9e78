unit_sources = files(
  'support.c',
  'test_ir_text.c',
  'test_registry.c',
)

unit_tests = executable(
  'unit_tests',
  unit_sources,
  # GCC would flag the counter of any loop around ASSERT_FAILS, which the statement leaves alone.
  c_args: cc.get_supported_arguments('-Wno-clobbered'),
  include_directories: includes,
  link_with: internals,
  dependencies: dependencies + criterion,
)
test('unit', unit_tests, timeout: 300)
