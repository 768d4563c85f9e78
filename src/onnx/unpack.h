// Parsing a file as a protobuf message, without copying its tensors' data.
#pragma once

#include "onnx/proto.h"

// One of a TensorProto's data fields: raw_data, or a list of numbers in its packed encoding.
typedef struct {
    Bytes bytes;
    const InputFile *file; // null if the numbers were scattered, and the arena holds them
} Payload;

// `what` the file should be is for messages: "an ONNX model". None of it stays resident.
void *unpack_file(Arena *arena, const InputFile *file, const ProtobufCMessageDescriptor *type,
                  const char *what);

// What a data field of an unpacked TensorProto stands for; empty if the field is absent.
Payload unpacked_payload(ProtobufCBinaryData field);
