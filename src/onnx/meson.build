# Older versions copy each nested message while packing it, payloads and all.
dependencies += dependency('libprotobuf-c', version: '>=1.4.1')

onnx_messages = custom_target(
  'onnx.pb-c',
  input: 'onnx.proto',
  output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
  command: [
    find_program('protoc-c', 'protoc'),
    '--proto_path=@CURRENT_SOURCE_DIR@',
    '--c_out=@OUTDIR@',
    '@INPUT@',
  ],
)

sources += onnx_messages
sources += files(
  'foreign.c',
  'metadata.c',
  'pack.c',
  'read.c',
  'read_attribute.c',
  'read_external.c',
  'read_graph.c',
  'read_tensor.c',
  'read_type.c',
  'unpack.c',
  'value_file.c',
  'wire.c',
  'write.c',
  'write_attribute.c',
  'write_graph.c',
  'write_paths.c',
  'write_tensor.c',
  'write_type.c',
)
