// The parts of the writer, which turns IR into messages. Each starts as a shallow copy of its
// origin, and takes from the IR only what the IR owns. Strings and lists are borrowed.
#pragma once

#include "onnx/pack.h"

// A tensor whose data could go to a data file.
typedef struct {
    TensorProto *proto;
    const Literal *literal;
} Weight;

typedef struct {
    Arena *arena;
    Packer packer;
    VEC(Weight) weights;
    bool keeps_inline; // while in a place where other tools do not look for external data
} Writer;

// A string field's new value: the old one, even if absent, when that means the same.
static inline char *updated_string(char *old, const char *new) {
    return same(or_empty(old), new) ? old : (char *)new;
}

static inline char *updated_domain(char *old, const char *new) {
    return same(canonical_domain(old), new) ? old : (char *)new;
}

// A null name keeps the tensor's own.
TensorProto *write_tensor(Writer *writer, const Literal *literal, const char *name, bool is_weight);
SparseTensorProto *write_sparse_tensor(Writer *writer, const Literal *literal, const char *name);
void tensor_point_at_file(Arena *arena, Weight weight, const char *location, uint64_t offset);

// Without a `shape`, it keeps the origin's.
TypeProto *write_type(Arena *arena, TypeProto *origin, Type type, const Declaration *shape);
ValueInfoProto **write_declarations(Arena *arena, const Declaration *declarations, size_t count);

GraphProto *write_graph(Writer *writer, const Graph *graph);
AttributeProto *write_attribute(Writer *writer, const Attribute *attribute, bool holds_weight);

ModelProto *write_model(Writer *writer, const Model *model);
