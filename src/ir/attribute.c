#include "ir/attribute.h"

static const char *kind_name(AttrKind kind) {
    static const char *const NAMES[] = {
        "nothing", "a float",         "an integer",     "a string", "a tensor",
        "a graph", "floats",          "integers",       "strings",  "tensors",
        "graphs",  "a sparse tensor", "sparse tensors", "a type",   "types",
    };
    return (size_t)kind < COUNT_OF(NAMES) ? NAMES[kind] : "an unknown kind";
}

const Attribute *attr_find(const Node *node, const char *name) {
    for (size_t i = 0; i < node->attributes.count; i++)
        if (same(node->attributes.items[i].name, name))
            return &node->attributes.items[i];
    return NULL;
}

const Attribute *attr_of_kind(const Node *node, const char *name, AttrKind kind) {
    const Attribute *attribute = attr_find(node, name);
    if (attribute && attribute->reference)
        fail("attribute '%s' refers to '%s' outside any function", name, attribute->reference);
    if (attribute && attribute->kind != kind)
        fail("attribute '%s' holds %s, not %s", name, kind_name(attribute->kind), kind_name(kind));
    return attribute;
}

const Attribute *attr_required(const Node *node, const char *name, AttrKind kind) {
    const Attribute *attribute = attr_of_kind(node, name, kind);
    if (!attribute)
        fail("attribute '%s' is missing", name);
    return attribute;
}

int64_t attr_int(const Node *node, const char *name, int64_t fallback) {
    const Attribute *attribute = attr_of_kind(node, name, ATTR_INT);
    return attribute ? attribute->ints[0] : fallback;
}

float attr_float(const Node *node, const char *name, float fallback) {
    const Attribute *attribute = attr_of_kind(node, name, ATTR_FLOAT);
    return attribute ? attribute->floats[0] : fallback;
}

const char *attr_string(const Node *node, const char *name, const char *fallback) {
    const Attribute *attribute = attr_of_kind(node, name, ATTR_STRING);
    return attribute ? (const char *)attribute->strings[0].data : fallback;
}

Ints attr_ints(const Node *node, const char *name) {
    const Attribute *attribute = attr_of_kind(node, name, ATTR_INTS);
    return attribute ? (Ints){attribute->ints, attribute->count} : (Ints){0};
}

Floats attr_floats(const Node *node, const char *name) {
    const Attribute *attribute = attr_of_kind(node, name, ATTR_FLOATS);
    return attribute ? (Floats){attribute->floats, attribute->count} : (Floats){0};
}

const Literal *attr_tensor(const Node *node, const char *name) {
    const Attribute *attribute = attr_of_kind(node, name, ATTR_TENSOR);
    return attribute ? attribute->tensors[0] : NULL;
}

Graph *attr_graph(const Node *node, const char *name) {
    return attr_required(node, name, ATTR_GRAPH)->graphs[0];
}

int attr_choice(const Node *node, const char *name, const char *const *choices) {
    const char *chosen = attr_string(node, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (same(choices[i], chosen))
            return i;
    fail("attribute '%s' cannot be '%s'", name, chosen);
}

static Arena *arena_of(const Node *node) {
    return node->graph->model->arena;
}

void attr_set(Node *node, Attribute attribute) {
    for (size_t i = 0; attribute_holds_graphs(&attribute) && i < attribute.count; i++)
        attribute.graphs[i]->owner = node;
    Attribute *old = (Attribute *)attr_find(node, attribute.name);
    if (!old) {
        PUSH(arena_of(node), node->attributes, attribute);
        return;
    }
    if (!attribute.origin && attribute.kind == old->kind)
        attribute.origin = old->origin;
    *old = attribute;
}

void attr_set_int(Node *node, const char *name, int64_t value) {
    const int64_t *ints = arena_copy(arena_of(node), &value, 1, sizeof value);
    attr_set(node, (Attribute){name, ATTR_INT, .count = 1, .ints = ints});
}

void attr_set_ints(Node *node, const char *name, const int64_t *values, size_t count) {
    const int64_t *ints = arena_copy(arena_of(node), values, count, sizeof *values);
    attr_set(node, (Attribute){name, ATTR_INTS, .count = count, .ints = ints});
}

void attr_set_float(Node *node, const char *name, float value) {
    const float *floats = arena_copy(arena_of(node), &value, 1, sizeof value);
    attr_set(node, (Attribute){name, ATTR_FLOAT, .count = 1, .floats = floats});
}

void attr_set_string(Node *node, const char *name, const char *value) {
    Bytes *string = NEW(arena_of(node), Bytes);
    string->size = strlen(value);
    string->data = (const uint8_t *)arena_string(arena_of(node), value, string->size);
    attr_set(node, (Attribute){name, ATTR_STRING, .count = 1, .strings = string});
}

void attr_set_tensor(Node *node, const char *name, const Literal *value) {
    const Literal **tensors = NEW(arena_of(node), const Literal *);
    *tensors = value;
    AttrKind kind = value->sparse_values ? ATTR_SPARSE_TENSOR : ATTR_TENSOR;
    attr_set(node, (Attribute){name, kind, .count = 1, .tensors = tensors});
}

void attr_remove(Node *node, const char *name) {
    size_t kept = 0;
    for (size_t i = 0; i < node->attributes.count; i++)
        if (!same(node->attributes.items[i].name, name))
            node->attributes.items[kept++] = node->attributes.items[i];
    node->attributes.count = kept;
}
