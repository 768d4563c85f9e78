// Adding weights and nodes to the model that was given, at whatever opset it has.
#pragma once

#include "ops/build.h"
#include "ops/op.h"

// Makes the value an initializer of its graph.
void add_weight(Value *value, const Literal *literal);
// As PyTorch starts a layer with so many inputs: uniform within 1 / sqrt(inputs) of zero, and zero
// for no inputs. The elements follow from the seed and the name.
Value *fresh_weight(Graph *graph, const char *name, DType dtype, Shape shape, int64_t inputs,
                    int64_t seed);

// Adds nodes one after the other, whose names begin with the prefix.
typedef struct {
    Graph *graph;
    Node *last; // null for the graph's start
    const char *prefix;
} Builder;

// Keeps a builder from the names of the model's nodes, which onnxruntime requires to differ.
void reserve_node_names(Model *model);

// The result has the type of input 0.
#define BUILD(builder, op_type, ...) build_node(builder, op_type, VALUES(__VA_ARGS__))
Value *build_node(Builder *builder, const char *op_type, Value *const *inputs, size_t count);
Value *build_cast(Builder *builder, Value *value, DType dtype);
Value *build_constant(Builder *builder, DType dtype, Shape shape, const void *elements);
Value *build_reshape(Builder *builder, Value *value, Shape shape);
