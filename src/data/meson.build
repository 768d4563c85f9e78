dependencies += dependency('libzip', version: '>=1.7')

sources += files(
  'claim.c',
  'folder.c',
  'npy.c',
  'npz.c',
  'read.c',
  'stored.c',
  'unread.c',
  'write.c',
)
