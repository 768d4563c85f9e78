// The parts of the reader, which turns unpacked messages into IR.
#pragma once

#include "onnx/unpack.h"

// The file being read, and the data files that it has led to.
typedef struct {
    Arena *arena;
    const InputFile *file;
    VEC(const InputFile *) data_files;
    Map data_file_by_location, data_file_by_real_path;
} Source;

// The `size` bytes of a tensor that lie in a data file.
Payload read_external_data(Source *source, const TensorProto *proto, size_t size);

const Literal *read_tensor(Source *source, const TensorProto *proto);
const Literal *read_sparse_tensor(Source *source, const SparseTensorProto *proto);

Type read_type(const TypeProto *proto); // accepts null
Dim read_dim(const DimProto *proto);
// Without its value. The shape of a sequence or an optional is that of the tensors in it.
Declaration read_declaration(Arena *arena, const ValueInfoProto *proto);

// The names that a graph defines, within those that it may capture.
typedef struct Scope {
    Source *source;
    Graph *graph;
    const struct Scope *outer;
    Map values;
    int depth;
    bool is_in_function;
} Scope;

// Each fills `scope->graph`, and sorts it.
void read_graph(Scope *scope, const GraphProto *proto);
void read_function_body(Scope *scope, const FunctionProto *proto);

// The module that PyTorch's exporter names in a node's metadata; else null.
const char *read_module(Arena *arena, const NodeProto *proto);

// The kind that the attribute states or, in old files, that its value shows.
AttrKind read_attribute_kind(const AttributeProto *proto);
Attribute read_attribute(const Scope *scope, const AttributeProto *proto);
