// The definition of an operator: all that ampc knows about it beyond its schema, in one place.
// To add one, define `const OpDef op_Name` in its family's file, add a row to registry.def, and
// test it. Generic code asks the definition, and never switches on the operator.
#pragma once

#include "ir/attribute.h"
#include "ir/schema.h"
#include "ops/heap.h"

// ---- For the passes. These fields describe every version of the operator.

typedef enum {
    CLASS_DENY,   // fp32
    CLASS_FOLLOW, // whichever precision needs fewer casts
    CLASS_ALLOW,  // half
} PrecisionClass;

enum {
    // Each result element comes from the matching elements of the broadcast inputs.
    OP_ELEMENTWISE = 1 << 0,
    // Results are copies of input elements. The kernel takes every type, half types too.
    OP_MOVES = 1 << 1,
    // The result is input 0's bytes in another shape, so there is no kernel.
    OP_VIEW = 1 << 2,
    // The result holds all of input 0's elements and no others: a constant stays one through it.
    OP_REARRANGES = 1 << 3,
    // Reads the shapes of its inputs and never their elements, which may be missing.
    OP_SHAPE_ONLY = 1 << 4,
    OP_REDUCES = 1 << 5,
    // Bounded results, right even for infinite inputs.
    OP_SATURATES = 1 << 6,
    // Differs from run to run, so is never folded.
    OP_RANDOM = 1 << 7,
    // Its fp32 operands change precision together, although the schema lets them differ.
    OP_ONE_PRECISION = 1 << 8,
    // Breaks in a half type, although the schema allows one.
    OP_KEEPS_TYPES = 1 << 9,
    // The kernel takes half types as they are, although it does more than move elements.
    OP_TAKES_HALF = 1 << 10,
    // The result is input 0 as another type.
    OP_CONVERTS = 1 << 11,
    // The kernel converts as it reads and writes, so each float tensor may have a type of its own.
    OP_ANY_FLOATS = 1 << 12,
    // Only the shapes of its results are read, so their elements are left unset.
    OP_UNREAD = 1 << 13,
    // A result with input 0's type and size is that input. The runtime may give both one place,
    // which the kernel must allow for.
    OP_MAY_VIEW = 1 << 14,
    // The kernel leaves its matrix products to the call's multiplier.
    OP_MULTIPLIES = 1 << 15,
    // A view whose kernel describes the result with strides.
    OP_STRIDES = 1 << 16,
};

typedef uint32_t InputSet;
#define INPUT(i) ((InputSet)1 << (i))
#define ALL_INPUTS (~(InputSet)0)

static inline bool input_in(size_t i, InputSet set) {
    return (set >> MIN(i, 31)) & 1;
}

// The element type of a result whose type variable no input binds. The first that applies wins.
typedef struct {
    const char *attribute; // a type's number, a tensor or a type
    InputSet like;         // one input
    DType fallback;
    bool is_tensor; // the attribute holds an element, which is an fp32 zero by default
    bool is_fixed;  // the attribute means more than the result's type, so no pass may change it
} ResultType;

// Values on both sides of a subgraph's boundary that share an element type. Any may be null.
typedef struct {
    Use *outer_input, *inner_outputs[2];
    Value *inner_input, *outer_output;
} Channel;
typedef VEC(Channel) Channels;

// ---- For the runtime. These fields describe the newest version alone: the runtime raises its copy
// of a model to the newest opset, and widens half tensors for kernels that do not take them.

typedef struct OpCall OpCall;
struct OpCall {
    const Node *node;
    // Null where omitted. Both lists have at least OP_PORTS entries, so a kernel may test
    // in[2] without looking at the count.
    const Tensor *const *in;
    Tensor *const *out; // `dtype` is set beforehand: trust it over the node's attributes
    size_t input_count, output_count;
    Arena *scratch; // freed after the call; not for use inside a parallel loop
    Heap *heap;
    // Runs a subgraph of the node. Inputs are borrowed; the caller releases the outputs.
    void (*run_graph)(const OpCall *call, const Graph *graph, const Tensor *inputs,
                      Tensor *outputs);
    uint64_t seed; // for random operators that have no seed attribute; differs from call to call
    bool ignores_threads; // the results' bits must not depend on the number of threads
    void *executor;
    struct View *strided; // for OP_STRIDES: room for the result's view, which outlasts the call
    const struct Multiplier *multiplier; // see linear/matrix.h; null unless a backend has set it
};
enum { OP_PORTS = 12 };

struct Backward;  // see gradient.h
struct Formula;   // see elementwise/formula.h
struct Expansion; // see contrib/expansion.h

typedef struct OpDef {
    const char *name;
    const Schema *schema; // of ampc's own operators; see AMPC_OP
    const char *domain;   // of any other, unless it is the standard one
    unsigned traits;

    PrecisionClass precision;
    PrecisionClass (*classify)(const Node *node); // where the class depends on the node
    InputSet exact_inputs;   // become indices, sizes, angles or ties: one rounding is too many
    InputSet bias_inputs;    // are added to something larger, so small values do not matter
    InputSet divisor_inputs; // must not be flushed to zero
    InputSet mask_inputs;    // are added to the scores of a softmax inside the operator
    InputSet fp32_inputs;    // which its kernels take in fp32 alone, whatever the schema says
    bool is_never_negative;  // whatever its inputs are
    bool is_sum;             // of any number of input 0's elements, or of their sizes or squares
    bool is_step;            // its float result jumps, as that of Floor does
    ResultType result;
    // An attribute for the type of a delicate step inside the operator, which by default has the
    // type of input 0. Where that input becomes half, the attribute is set to keep the step in
    // fp32.
    const char *inner_precision;
    void (*channels)(Arena *arena, const Node *node, Channels *channels);

    // Checks the inputs' shapes and the attributes, and sets the shape of every output that is
    // present. Of the inputs' elements it may read only those of `shape_inputs`. It must reject
    // all that would make the kernel go out of bounds, except for bad elements.
    void (*shape)(const OpCall *call);
    InputSet shape_inputs;
    // Fills the outputs, which are not zeroed and overlap no input. It is not called when all of
    // them are empty. Without a shape rule it makes its own outputs, with call_output() or heap.h.
    void (*run)(const OpCall *call);
    // Of an elementwise operator on floats: what it makes of the inputs that are present, or of two
    // if it takes any number. With this it can be a part of a fused node.
    struct Formula (*formula)(const OpCall *call);
    InputSet factor_inputs;  // of its products. The kernel reads them in a half type too
    InputSet strided_inputs; // which may be strided tensors
    // By output: the one input that it continues. If that lies in a cache (kv_cache.h), the output
    // gets no memory, and the kernel appends to the cache.
    InputSet pasts[3];
    InputSet unaligned_inputs; // which the kernel only copies bytes from, so may lie anywhere
    // The element types that the kernel has code for, at any input or output; 0 for all runnable.
    // Half types count as fp32 unless the kernel takes them.
    DTypeSet types;
    // In place of a shape rule, a kernel and a gradient: adds other nodes that do its work.
    void (*expand)(struct Expansion *expansion);
    // Says what the kernel lacks for this node, such as "mode 'cubic'", or returns null.
    const char *(*lacks)(const Node *node);

    // Adds the nodes that compute the inputs' gradients; null if the operator cannot be trained.
    void (*gradient)(struct Backward *backward);
    InputSet fixed_inputs; // floats that no gradient reaches: settings, or what is only rounded
} OpDef;

// Begins the definition of one of ampc's own operators, which exist only in the runtime's copy of a
// model. Among their parameters (see Schema), A is a tensor of any float type, B one of int64, and
// C and D are of any one type each.
#define AMPC_OP(op_type, inputs, outputs)                                                          \
    op_type, &(const Schema) {                                                                     \
        "ampc", op_type, 1, inputs, outputs, {                                                     \
            {"T", {FLOATS}}, {"I", {ONLY(DTYPE_I64)}}, {"U", {RUNNABLE}}, {                        \
                "V", {                                                                             \
                    RUNNABLE                                                                       \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

// Null for an operator that ampc does not know.
const OpDef *op_find(const char *domain, const char *op_type);
// The registry in order of name and then of domain; null past its end.
const OpDef *op_at(size_t i);

static inline const char *op_domain(const OpDef *def) {
    return def->domain ? def->domain : "";
}

// The node of onnxruntime's that this one is a part of; else null.
static inline const Node *expanded_from(const Node *node) {
    return node->call && node->call->def && node->call->def->expand ? node->call : NULL;
}

static inline bool op_has(const Node *node, unsigned traits) {
    return node->def && (node->def->traits & traits);
}

// The input that an output continues; negative if there is none.
static inline int op_past_of(const OpDef *def, size_t output) {
    return output < COUNT_OF(def->pasts) ? __builtin_ffs((int)def->pasts[output]) - 1 : -1;
}

// Whether the node's `perm` transposes each matrix of a stack.
static inline bool swaps_last_axes(const Node *node) {
    Ints perm = attr_ints(node, "perm");
    int64_t rank = (int64_t)perm.count;
    bool swaps = rank >= 2;
    for (int64_t axis = 0; axis < rank; axis++)
        swaps &= perm.items[axis] == (axis < rank - 2 ? axis : 2 * rank - 3 - axis);
    return swaps;
}

// Whether the node is a Cast among fp32 and the half types.
static inline bool is_precision_cast(const Node *node) {
    return node_is(node, "Cast") && dtype_in(node_input(node, 0)->type.dtype, MIXED_FLOATS) &&
           node->outputs[0] && dtype_in(node->outputs[0]->type.dtype, MIXED_FLOATS);
}

static inline PrecisionClass op_class(const Node *node) {
    if (!node->def)
        return CLASS_DENY;
    return node->def->classify ? node->def->classify(node) : node->def->precision;
}

// The type in the node's result attribute; unknown if it states none.
Type op_stated_type(const Node *node);
void op_state_dtype(Node *node, DType dtype);

// For a kernel without a shape rule: allocates dense output `i` and returns its data.
static inline void *call_output(const OpCall *call, size_t i, Shape shape) {
    call->out[i]->shape = shape;
    tensor_allocate(call->heap, call->out[i]);
    return call->out[i]->data;
}

// The commonest shape rule.
static inline void shape_like_input(const OpCall *call) {
    call->out[0]->shape = call->in[0]->shape;
}
