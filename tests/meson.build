criterion = dependency('criterion', required: get_option('unit_tests'))
if criterion.found()
  subdir('unit')
endif
subdir('fuzz')
subdir('oracle')
subdir('embedding')
# A sanitizer must be the first library loaded, and wants the emulator's signals for itself.
if host_machine.cpu_family() == 'x86_64' and get_option('b_sanitize') == 'none'
  subdir('emulator')
endif
