// Streaming messages to a file. protobuf-c packs their structure, in which each tensor's data is a
// placeholder; the data takes its place on the way out, a piece at a time.
#pragma once

#include "base/output_file.h"
#include "base/progress.h"
#include "onnx/proto.h"

typedef struct {
    ProtobufCBinaryData *field;
    const Literal *literal;
} Placeholder;

typedef struct {
    Arena *arena;
    Progress *progress; // advanced by each byte that is written
    VEC(Placeholder) placeholders;
    void *piece; // for converted elements
} Packer;

// A message to change: a shallow copy of `origin`, or an empty one for null.
void *message_from(Arena *arena, const ProtobufCMessageDescriptor *type, const void *origin);

// Makes the field stand for the bytes of a dense literal.
void pack_placeholder(Packer *packer, ProtobufCBinaryData *field, const Literal *literal);
void pack_message(Packer *packer, const void *message, OutputFile *file);
// Never fails. It stops short when the budget is spent, which the caller then checks.
void pack_literal(Packer *packer, const Literal *literal, OutputFile *file);
