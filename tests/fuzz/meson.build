# Other builds compile the targets too, so that they keep up with the API and the linters see them.
can_fuzz = '-fsanitize=fuzzer-no-link' in get_option('c_args')
fuzz_targets = {
  'checkpoint': [],
  'convert': ['mutate_onnx.c'],
  'data': [],
  'plan': [],
  'policy': [],
  'run': ['mutate_onnx.c'],
}

foreach name, more : fuzz_targets
  build_target(
    'fuzz_' + name,
    [name + '.c', 'fuzz.c', onnx_messages[1]] + more,
    target_type: can_fuzz ? 'executable' : 'static_library',
    include_directories: includes,
    link_with: internals,
    link_args: '-fsanitize=fuzzer',
    dependencies: dependencies,
  )
endforeach
