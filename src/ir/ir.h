// The IR: a model's graphs, nodes and values. All live in the model's arena and never move. Read
// the fields freely; change edges only through edit.h. A pass keeps its own state in arrays
// indexed by id.
//
// An `origin` is the ONNX message that a thing was read from, opaque outside src/onnx and null
// for what ampc made. The writer starts from it, so what the IR does not model is not lost.
#pragma once

#include "base/map.h"
#include "ir/literal.h"

typedef struct Model Model;
typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;

// One input of one node. It is linked into its value's list of uses.
typedef struct Use {
    Value *value; // null for an omitted input
    Node *node;
    struct Use *next, **link;
} Use;

struct Value {
    uint32_t id; // dense, below the model's value_count
    const char *name;
    Type type;    // set by the infer pass, and kept right by the passes after it
    Graph *graph; // where it is defined; subgraphs of that graph may use it too
    Node *producer;
    const Literal *initializer;
    bool is_input; // of its graph; with an initializer, that is the input's default
    // Of an input that feeds a weight in training: what that starts as, and so its shape.
    const Literal *trained;
    Use *uses;
};

typedef struct {
    int64_t size;       // negative if not a number
    const char *symbol; // null if not a symbol
} Dim;

// What the file says about a graph's input or output, or in value_info.
typedef struct {
    Value *value; // null in value_info for a name that nothing defines
    Type type;    // as declared. The writer takes the element type from the value, if it is known
    int rank;     // negative if undeclared; making it so drops the shape from the file
    const Dim *dims;
    const void *origin;
} Declaration;

// Numbered as in ONNX.
typedef enum {
    ATTR_UNDEFINED,
    ATTR_FLOAT,
    ATTR_INT,
    ATTR_STRING,
    ATTR_TENSOR,
    ATTR_GRAPH,
    ATTR_FLOATS,
    ATTR_INTS,
    ATTR_STRINGS,
    ATTR_TENSORS,
    ATTR_GRAPHS,
    ATTR_SPARSE_TENSOR,
    ATTR_SPARSE_TENSORS,
    ATTR_TYPE,
    ATTR_TYPES, // known to the origin alone
} AttrKind;

// A single value is a list of one. The lists are immutable, and copies of a node share them.
typedef struct {
    const char *name;
    AttrKind kind;
    const char *reference; // in a function: the call's attribute that gives the value. No list then
    size_t count;
    union {
        const float *floats;
        const int64_t *ints;
        const Bytes *strings; // each is followed by a NUL
        const Literal *const *tensors;
        Graph *const *graphs;
        const Type *type;
    };
    const void *origin;
} Attribute;

// What a node stands for. A clone starts as standing for its original.
typedef struct {
    const Node *source; // the node of the user's model that it computes or differentiates
    bool is_exact; // that is in fp32 by the user's rule or a protection, so its gradient is too
} Provenance;

struct Node {
    uint32_t id;                  // dense, below the model's node_count
    const char *name;             // may be empty, and need not be unique
    const char *op_type, *domain; // the standard domain is ""
    const char *overload;
    const char *module; // its path in PyTorch, where the node's metadata has it; else null
    size_t input_count, output_count;
    Use *inputs;
    Value **outputs; // null for an omitted output
    VEC(Attribute) attributes;
    Graph *graph;
    Node *previous, *next;
    // Set by the infer pass; null for an operator that ampc does not know.
    const struct Schema *schema;
    const struct OpDef *def;
    const char *misfit; // why it is not the operator of its name, where that was only presumed
    // These three are for the runtime's copy of a model alone.
    bool mixes_floats; // its float tensors may differ in type, whatever the schema says
    DType factor_type; // the half type that the model gives all its factors; else unset
    DType arithmetic;  // the half type in which it may multiply; unset for fp32
    // The node, no longer in any graph, that it was inlined, expanded or joined from.
    const Node *call;
    Provenance provenance;
    const void *origin;
};

struct Graph {
    uint32_t id; // dense, below the model's graph_count
    Model *model;
    const char *name;
    Node *owner; // the node that has this graph as an attribute
    VEC(Declaration) inputs;
    VEC(Value *) initializers;
    Node *first, *last; // in an order that defines every value before its uses
    // A node outside that list whose inputs are the graph's outputs, so they are ordinary uses.
    Node *results;
    Declaration *outputs; // one for each input of `results`
    VEC(Declaration) value_info;
    const void *origin;
};

typedef struct {
    const char *domain;
    int64_t version;
} Opset;
typedef VEC(Opset) Opsets;

typedef struct {
    const char *domain, *name, *overload;
    Graph *body;
    Opsets opsets;
    VEC(Attribute) defaults;
    const void *origin;
} Function;

struct Model {
    Arena *arena;
    int64_t ir_version;
    Opsets opsets;
    Graph *graph;
    VEC(Function) functions;
    const Function **sorted_functions;             // for look-up: see model_index_functions
    uint32_t node_count, value_count, graph_count; // ever made, removed ones too
    Map names;                                     // every value name, in any scope
    int64_t folded_size;                           // the bytes that constant folding has added
    // Where the model was read from.
    const InputFile *file;
    VEC(const InputFile *) data_files;
    bool has_training_info;
    const void *origin;
};

// Walks. The body may insert nodes, and may remove the current one.
#define FOR_NODES(node, in_graph) for (Node *node = (in_graph)->first; node; node = node->next)
// The graph and every graph nested in it, each before its subgraphs.
#define FOR_GRAPHS(graph, root) for (Graph *graph = (root); graph; graph = graph_after(graph, root))
// Their nodes in order, a subgraph's nodes right after their owner. Removed nodes are not entered.
#define FOR_ALL_NODES(node, root)                                                                  \
    for (Node *node = (root)->first; node; node = node_after(node, root))
// The body must not change the current use.
#define FOR_USES(use, of_value) for (Use *use = (of_value)->uses; use; use = use->next)

Graph *graph_after(const Graph *graph, const Graph *root);
Node *node_after(const Node *node, const Graph *root);
// The node's subgraph after `previous`: its first for null, and null after its last.
Graph *node_subgraph_after(const Node *node, const Graph *previous);
// The node of `graph` that is or contains `node`; null if there is none.
Node *node_ancestor_in(const Node *node, const Graph *graph);

static inline Value *node_input(const Node *node, size_t i) {
    return i < node->input_count ? node->inputs[i].value : NULL;
}

static inline Value *node_output(const Node *node, size_t i) {
    return i < node->output_count ? node->outputs[i] : NULL;
}

// The initializer at an input, unless it is a default that a caller may replace; else null.
static inline const Literal *node_constant(const Node *node, size_t i) {
    const Value *value = node_input(node, i);
    return value && !value->is_input ? value->initializer : NULL;
}

static inline size_t use_index(const Use *use) {
    return (size_t)(use - use->node->inputs);
}

static inline bool use_is_graph_output(const Use *use) {
    return use->node == use->node->graph->results;
}

// Whether the node is this operator of the standard domain.
static inline bool node_is(const Node *node, const char *op_type) {
    return !*node->domain && same(node->op_type, op_type) && !node->misfit;
}

bool value_is_graph_output(const Value *value);
// Both are null if there is none of that name.
const Declaration *graph_input_named(const Graph *graph, const char *name);
const Declaration *graph_output_named(const Graph *graph, const char *name);
// For many look-ups: both lead from a name to its Declaration.
Map graph_inputs_by_name(Arena *arena, const Graph *graph);
Map graph_outputs_by_name(Arena *arena, const Graph *graph);
typedef VEC(Value *) GraphValues;
// All that the graph itself defines: inputs, the other initializers, and nodes' outputs.
GraphValues graph_values(Arena *arena, const Graph *graph);
// The name of the first output that is not omitted, which identifies a node within its graph.
const char *node_output_name(const Node *node);
// The node's name or, if it has none, its output's.
const char *node_label(const Node *node);
// Until the subject is closed, failures begin "node 'conv1' (Conv): ".
void subject_open_node(Subject *subject, const Node *node);
#define fail_at(node, ...) (subject_open_node(&(Subject){0}, node), fail(__VA_ARGS__))

Opset *opset_find(const Opsets *opsets, const char *domain);     // null if it is not imported
int64_t opset_version(const Opsets *opsets, const char *domain); // 0 if it is not imported
void opsets_add(Arena *arena, Opsets *opsets, Opset opset);

// The element types of all that its nodes read and write, and of its outputs.
DTypeSet model_dtypes(const Model *model);
uint64_t model_file_size(const Model *model); // with its data files
// Call it whenever the list of functions has changed. Fails if one is defined twice.
void model_index_functions(Model *model);
// The local function that the node calls, or null.
const Function *model_function_for(const Model *model, const Node *node);
