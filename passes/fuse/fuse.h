// What the files of the fuse pass share.
#pragma once

#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/fused/fused.h"

// ---- The steps, in order. Each leaves what it has replaced to retire_unread().

// Makes a layer of a product by a transposed weight.
void absorb_transposed_weights(Node *node);
// Finds spelled-out GELU, Swish and normalisations.
void fuse_idiom(Node *node);
// Gives a standard normalisation the fused kernel.
void fuse_norm_operator(Node *node);
struct Extents;
// Finds a Softmax along the last axis that is spelled with a Flatten.
void fuse_flattened_softmax(Node *reshape, const struct Extents *extents);
// Finds a Softmax whose NaN is set to zero.
void fuse_nan_guard(Node *where);
// Finds two products with a Softmax between.
void fuse_attention(Node *node, const struct Extents *extents);
// Finds a spelled-out rotary embedding.
void fuse_rotary(Node *add, const struct Extents *extents);
// Makes a layer of a product or a convolution.
void make_layer(Node *node);
// Keeps the channels last from one convolution to the next.
void put_channels_last(Model *model, bool needs_gradients);
// Lets a layer do this node's work too: any that its epilogue can, or only adding a bias.
void absorb_into_layer(Node *node);
void absorb_bias(Node *node);
// Joins a depthwise layer with the layer that widens its input.
void fuse_expansion(Node *node);
// Joins the elementwise nodes that are left.
void fuse_chains(Graph *graph);

// ---- idioms.c. Each `x` is null unless the node is the last of such a formula.

typedef struct {
    Value *x;
    bool is_exact; // or else it is the form with tanh
} Gelu;
Gelu gelu_ending_at(const Node *last);

// Along the last axis, and without its scale and shift.
typedef struct {
    Value *x;
    bool centers;
    float epsilon;
} Norm;
Norm norm_ending_at(const Node *last);

// ---- layers.c

// Both are 0 if they are unknown.
int64_t layer_channels(const Node *layer);
int layer_least_rank(const Node *layer); // of its sums

// ---- ranks.c

// Each is negative if it is unknown. The elements are counted only if they are few enough for a
// shape.
typedef struct {
    int rank, count;
} Extent;

typedef struct Extents {
    Extent *of_value;
    uint32_t count;
} Extents;

Extents infer_extents(Arena *arena, const Model *model);
Extent extent_of(const Extents *extents, const Value *value); // accepts null, and later values

// ---- match.c. All accept a null value, and find nothing in it.

static inline bool has_mixed_floats(const Value *value) {
    return value && dtype_in(value->type.dtype, MIXED_FLOATS);
}

// What the node reads at an input, whatever its precision.
static inline Value *operand_of(const Node *node, size_t i) {
    return before_casts(node_input(node, i));
}

// Whether it is an fp32 or half constant with one element and at most one axis.
bool scalar_of(const Value *value, float *scalar);
bool is_scalar(const Value *value, float wanted);
// The elements of such a constant that varies along its last axis alone, of which it has 1 or
// `count`, repeated to that many. Null if it is not one, or has more axes than `rank`.
float *vector_of(Arena *arena, const Value *value, int64_t count, int rank);

// Whether more than its shape is read by the node, and by how many inputs in all, Casts aside.
bool reads_elements(const Node *node);
size_t reader_count(const Value *value);
// The value's producer, Casts aside, if that is the operator and is in `user`'s graph.
Node *made_by(const Value *value, const char *op_type, const Node *user);
// The same, if also nothing else reads it.
Node *made_only_by(const Value *value, const char *op_type, const Node *user);
// The `perm` of a Transpose; empty for another node, or if it is omitted or no permutation.
Ints permutation_of(const Node *node);
// The elements of a constant list of int64; empty for another value.
Ints ints_of(const Value *value);
static inline bool is_reduction(const Node *node) {
    return !strncmp(node->op_type, "Reduce", strlen("Reduce"));
}
// The constant axes of a ReduceMean; empty if there are none.
Ints mean_axes(const Node *node);

// Factors that multiply to a value.
enum { MOST_FACTORS = 4 };
typedef struct {
    double coefficient;
    size_t count; // above MOST_FACTORS if there are too many
    Value *items[MOST_FACTORS];
    bool has_axis; // a divisor or an exponent has one, which a product of scalars would gain
} Factors;
// Goes through the Mul, Div and Pow nodes that only `user` needs, and through `user` if it is one.
Factors factors_of(Value *value, const Node *user);

// ---- replace.c

// A node right after `old`, with its name.
Node *node_instead(Node *old, const OpDef *def, size_t inputs);
// A copy of a fused node, right after the user whose work it is to do too. The original may still
// have to give its shape.
Node *extension_of(const Node *fused, Node *user);
void copy_window_attributes(Node *to, const Node *from);
// The value in the type of `like`, which it replaces as a factor of `user`.
Value *factor_for(Node *user, Value *value, const Value *like);
// Makes `replacement` define the first result of `old`, which is retired.
void take_over(Node *replacement, Node *old);
// A new fp32 constant, named after a value and its role.
Value *vector_constant(const Value *like, const char *role, const float *elements, int64_t count);

// Removes a node that nothing uses. If only the shapes of its results are used, it stays to give
// those, and computes nothing. Returns whether it was unread.
bool retire_if_unread(Node *node);
void retire_unread(Graph *graph);
