criterion = dependency('criterion', required: get_option('unit_tests'))
if criterion.found()
  subdir('unit')
endif
subdir('fuzz')
subdir('oracle')
subdir('embedding')
