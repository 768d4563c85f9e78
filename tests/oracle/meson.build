executable(
  'launcher',
  'launcher.c',
  objects: ampc.extract_all_objects(recursive: false),
  include_directories: includes,
  link_with: internals,
  link_args: '-Wl,--wrap=main',
  dependencies: dependencies,
)
