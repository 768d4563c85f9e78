unit_sources = files(
  'support.c',
  'test_arena.c',
  'test_backend.c',
  'test_cache.c',
  'test_clone.c',
  'test_convert_elements.c',
  'test_edit.c',
  'test_einsum.c',
  'test_error.c',
  'test_files.c',
  'test_fold.c',
  'test_half.c',
  'test_infer.c',
  'test_ir_text.c',
  'test_literal.c',
  'test_map.c',
  'test_memory_plan.c',
  'test_parallel.c',
  'test_precision.c',
  'test_product.c',
  'test_registry.c',
  'test_session.c',
  'test_sort.c',
  'test_text.c',
  'test_verify.c',
  'test_widen.c',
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
