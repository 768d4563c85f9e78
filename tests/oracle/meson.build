executable(
  'launcher',
  'launcher.c',
  objects: ampc.extract_all_objects(recursive: false),
  include_directories: includes,
  link_with: internals,
  link_args: '-Wl,--wrap=main',
  dependencies: dependencies,
)

executable(
  'pretend_bf16',
  'pretend_bf16.c',
  objects: ampc.extract_all_objects(recursive: false),
  link_with: internals,
  link_args: '-Wl,--wrap=isa_has_fast_bf16',
  dependencies: dependencies,
)

executable(
  'fail_allocations',
  'fail_allocations.c',
  include_directories: public_includes,
  link_with: internals,
  link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=strdup,--wrap=free',
  dependencies: dependencies,
)
