sources += files(
  'build.c',
  'constant.c',
  'convert.c',
  'evaluate.c',
  'floats.c',
  'gradient.c',
  'heap.c',
  'registry.c',
  'result_type.c',
  'tensor.c',
  'view.c',
)

subdir('backward')
subdir('contrib')
subdir('control')
subdir('elementwise')
subdir('fused')
subdir('layers')
subdir('linear')
subdir('movement')
subdir('quantize')
subdir('random')
subdir('reduce')
subdir('signal')
subdir('temporal')
subdir('vision')
