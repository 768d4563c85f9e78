// What an expansion is written with. It adds the nodes that do the work of one of onnxruntime's
// operators, and tells the driver (passes/expand.c) which values are the results:
//
//     static void expand_bias_gelu(Expansion *e) {
//         e->y[0] = PART(e, "Gelu", PART(e, "Add", e->x[0], e->x[1]));
//     }
//
// The parts are operators of the newest opset, and have their operands' types. So a half node
// rounds between its parts, as a kernel that stores those tensors would. Unused parts are removed.
// Shapes and ranks are unknown until the graph runs.
#pragma once

#include "ops/build.h"
#include "ops/op.h"

#define CONTRIB_OP(op_type) op_type, .domain = "com.microsoft"

typedef struct Expansion {
    Node *node;
    DType dtype; // of its first result
    Value **x;   // its inputs, for every one of the schema; null where omitted
    Value **y;   // likewise, for the rule to set
    int values;  // that have been named
} Expansion;

// Null omits an input. The result has the type that the schema gives it, or else that of input 0.
#define PART(e, op_type, ...) add_part(e, op_find("", op_type), VALUES(__VA_ARGS__))
Value *add_part(Expansion *e, const OpDef *def, Value *const *inputs, size_t count);
// Another result of the part that gave `first`, of that one's type.
Value *next_result(Expansion *e, Value *first, size_t k);
// Gives a part those of the node's attributes that its own operator has too.
Value *with_like_attributes(const Expansion *e, Value *value);

Value *part_cast(Expansion *e, Value *value, DType dtype);
Value *part_constant(Expansion *e, DType dtype, Shape shape, const void *elements);
Value *part_scalar(Expansion *e, DType dtype, double number);
#define PART_INTS(e, ...)                                                                          \
    part_constant(e, DTYPE_I64, SHAPE(SHAPE(__VA_ARGS__).rank), SHAPE(__VA_ARGS__).dims)

// a + b, where b may be null.
Value *part_plus(Expansion *e, Value *a, Value *b);
// The size along one axis, as a list of one.
Value *part_size(Expansion *e, Value *value, int64_t axis);
// 0, 1, 2 and so on, below the size in such a list.
Value *part_count_to(Expansion *e, Value *size);
// To the sizes in these lists, which may be 0.
Value *part_reshape(Expansion *e, Value *value, Value *const *sizes, size_t count);
// The slice at one index of an axis, which it drops.
Value *part_pick(Expansion *e, Value *value, int64_t axis, int64_t index);
// Splits the last axis in three by a list of sizes, or equally if that is null.
void part_split_in_three(Expansion *e, Value *value, Value *sizes, Value *thirds[3]);

// Makes the node's output `k` from y[k].
void hand_over(Expansion *e, size_t k);

// A converter may add parts to a file too, if its opset has them. They come between these two.
Expansion *lasting_parts_for(Node *node);
void keep_parts(const Expansion *e);

// For a `lacks` rule: whether a result is there, and read.
static inline bool is_output_used(const Node *node, size_t k) {
    return node_output(node, k) && node->outputs[k]->uses;
}
