sources += files(
  'col2im.c',
  'deform_conv.c',
  'grid.c',
  'resize.c',
  'resize_axis.c',
  'roi.c',
  'sampling.c',
  'suppression.c',
)
