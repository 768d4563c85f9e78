# Names all that is missing at once, which is all that someone who ran pip will see.

missing = []
libraries = {'jansson': 'libjansson-dev', 'libprotobuf-c': 'libprotobuf-c-dev', 'libzip': 'libzip-dev'}
foreach name, debian_package : libraries
  if not dependency(name, required: false).found()
    missing += debian_package
  endif
endforeach
if missing.length() > 0 and not find_program('pkg-config', 'pkgconf', required: false).found()
  missing += 'pkg-config'
endif
if not find_program('protoc-c', 'protoc', required: false).found()
  missing += 'protobuf-c-compiler'
endif
if missing.length() > 0
  error('ampc needs these Debian packages, or your system\'s like them:', ' '.join(missing))
endif
