// Reading and setting a node's attributes. A reader fails if the attribute is of another kind.
#pragma once

#include "ir/ir.h"

static inline bool attribute_holds_graphs(const Attribute *attribute) {
    return attribute->kind == ATTR_GRAPH || attribute->kind == ATTR_GRAPHS;
}

static inline bool attribute_holds_tensors(const Attribute *attribute) {
    return attribute->kind == ATTR_TENSOR || attribute->kind == ATTR_TENSORS ||
           attribute->kind == ATTR_SPARSE_TENSOR || attribute->kind == ATTR_SPARSE_TENSORS;
}

typedef struct {
    const int64_t *items;
    size_t count;
} Ints;

typedef struct {
    const float *items;
    size_t count;
} Floats;

const Attribute *attr_find(const Node *node, const char *name);                   // null if absent
const Attribute *attr_of_kind(const Node *node, const char *name, AttrKind kind); // null if absent
const Attribute *attr_required(const Node *node, const char *name, AttrKind kind);

int64_t attr_int(const Node *node, const char *name, int64_t fallback);
float attr_float(const Node *node, const char *name, float fallback);
const char *attr_string(const Node *node, const char *name, const char *fallback);
Ints attr_ints(const Node *node, const char *name);             // empty if absent
Floats attr_floats(const Node *node, const char *name);         // empty if absent
const Literal *attr_tensor(const Node *node, const char *name); // null if absent
Graph *attr_graph(const Node *node, const char *name);          // required
// The position of a string attribute among null-terminated choices, of which the first is the
// default. Fails on any other string.
int attr_choice(const Node *node, const char *name, const char *const *choices);

// Adds the attribute, or replaces the one of its name. The node comes to own the graphs in it.
void attr_set(Node *node, Attribute attribute);
void attr_set_int(Node *node, const char *name, int64_t value);
void attr_set_ints(Node *node, const char *name, const int64_t *values, size_t count);
void attr_set_float(Node *node, const char *name, float value);
void attr_set_string(Node *node, const char *name, const char *value);
void attr_set_tensor(Node *node, const char *name, const Literal *value);
void attr_remove(Node *node, const char *name); // if it is there
