// Converters keep most names, but rename what lies next to a new cast. So a node is matched by its
// output's name, else by its own, else by its place: the same operator on the same inputs.
#include <inttypes.h>
#include <math.h>

#include "check/trace.h"
#include "ir/attribute.h"
#include "ops/constant.h"
#include "ops/op.h"

typedef struct {
    Arena *arena;
    Matching matching;
    bool *is_taken; // by the original's node id
} Matcher;

// The nodes of one operator that read one value, in order. Those before `first` have been matched.
typedef struct {
    VEC(const Node *) nodes;
    size_t first;
} Readers;

// The names of one graph of the original.
typedef struct {
    const Graph *graph;
    Map values, nodes;
    Map readers; // by readers_key()
} Scope;

static const char *readers_key(Arena *arena, const Value *value, const Node *node) {
    return arena_format(arena, "%" PRIu32 " %s", value->id, node->op_type);
}

static void add_reader(Arena *arena, Scope *scope, const Value *value, const Node *node) {
    const char *key = readers_key(arena, value, node);
    if (!map_get(&scope->readers, key))
        map_put(arena, &scope->readers, key, NEW(arena, Readers));
    Readers *readers = map_get(&scope->readers, key);
    PUSH(arena, readers->nodes, node);
}

static Scope scope_of(Arena *arena, const Graph *graph) {
    Scope scope = {graph};
    GraphValues values = graph_values(arena, graph);
    for (size_t i = 0; i < values.count; i++)
        map_put(arena, &scope.values, values.items[i]->name, values.items[i]);
    FOR_NODES(node, graph) {
        if (*node->name && !map_get(&scope.nodes, node->name))
            map_put(arena, &scope.nodes, node->name, node);
        for (size_t i = 0; i < node->input_count; i++)
            if (node_input(node, i))
                add_reader(arena, &scope, node_input(node, i), node);
    }
    return scope;
}

static bool fits(const Matcher *matcher, const Scope *scope, const Node *node, const Node *other) {
    return other && other->graph == scope->graph && other != scope->graph->results &&
           !matcher->is_taken[other->id] && same(other->op_type, node->op_type);
}

static const Value *counterpart(const Matcher *matcher, const Value *value) {
    return value ? matcher->matching.values[value->id] : NULL;
}

static bool reads_the_same(const Matcher *matcher, const Node *node, const Node *other) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *known = counterpart(matcher, node_input(node, i));
        if (known && known != node_input(other, i))
            return false;
    }
    return true;
}

static size_t count_open(const Matcher *matcher, Readers *readers) {
    while (readers->first < readers->nodes.count &&
           matcher->is_taken[readers->nodes.items[readers->first]->id])
        readers->first++;
    return readers->nodes.count - readers->first;
}

// The match reads every input that is known, so it is sought among the fewest readers.
static const Node *find_by_place(const Matcher *matcher, const Scope *scope, const Node *node) {
    Readers *fewest = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *known = counterpart(matcher, node_input(node, i));
        if (!known)
            continue;
        Readers *readers = map_get(&scope->readers, readers_key(matcher->arena, known, node));
        if (!readers)
            return NULL;
        size_t open = count_open(matcher, readers);
        if (!fewest || open < count_open(matcher, fewest))
            fewest = readers;
    }
    for (size_t i = fewest ? fewest->first : 0; fewest && i < fewest->nodes.count; i++) {
        const Node *other = fewest->nodes.items[i];
        if (fits(matcher, scope, node, other) && reads_the_same(matcher, node, other))
            return other;
    }
    return NULL;
}

// Whether it may be a converter's addition that leaves the numbers as they are, but for rounding.
static bool passes_on(const Node *node) {
    return op_has(node, OP_CONVERTS) || node_is(node, "Identity") ||
           (node_is(node, "Sum") && node->input_count == 1);
}

// Whether it is a converter's Mul by a power of two, before or after a product that it rescaled.
static bool scales(const Scope *scope, const Node *node) {
    const Value *factor = node_is(node, "Mul") ? node_input(node, 1) : NULL;
    if (!factor || factor->type.dtype != DTYPE_F32 || map_get(&scope->values, factor->name))
        return false;
    return frexpf(scalar_behind(factor), &(int){0}) == 0.5F;
}

// Whether the value is a multiple of the original's, whose name has gone to such a Mul.
static bool is_rescaled(const Scope *scope, const Value *value, const Value *original) {
    while (value->uses && !value->uses->next && passes_on(value->uses->node))
        value = value->uses->node->outputs[0];
    const Node *reader = value->uses ? value->uses->node : NULL;
    return reader && scales(scope, reader) && same(reader->outputs[0]->name, original->name);
}

static const Node *find(const Matcher *matcher, const Scope *scope, const Node *node) {
    const Value *namesake = map_get(&scope->values, node_output_name(node));
    if (namesake && fits(matcher, scope, node, namesake->producer))
        return namesake->producer;
    const Node *named = *node->name ? map_get(&scope->nodes, node->name) : NULL;
    if (fits(matcher, scope, node, named))
        return named;
    return passes_on(node) || scales(scope, node) ? NULL : find_by_place(matcher, scope, node);
}

static void match_graph(Matcher *matcher, const Graph *original, const Graph *mixed);

static void match_node(Matcher *matcher, const Scope *scope, const Node *node) {
    const Node *other = find(matcher, scope, node);
    matcher->matching.nodes[node->id] = other;
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        const Value *value =
            other ? node_output(other, i) : map_get(&scope->values, node->outputs[i]->name);
        if (other && value && is_rescaled(scope, node->outputs[i], value))
            value = NULL;
        else if (!value && passes_on(node))
            value = counterpart(matcher, node_input(node, 0));
        matcher->matching.values[node->outputs[i]->id] = value;
    }
    if (!other)
        return;
    matcher->is_taken[other->id] = true;
    for (size_t i = 0; i < node->attributes.count; i++) {
        const Attribute *own = &node->attributes.items[i], *theirs = attr_find(other, own->name);
        if (own->kind == ATTR_GRAPH && theirs && theirs->kind == ATTR_GRAPH)
            match_graph(matcher, theirs->graphs[0], own->graphs[0]);
    }
}

static void match_graph(Matcher *matcher, const Graph *original, const Graph *mixed) {
    Scope scope = scope_of(matcher->arena, original);
    const Value **values = matcher->matching.values;
    for (size_t i = 0; i < mixed->initializers.count; i++)
        values[mixed->initializers.items[i]->id] =
            map_get(&scope.values, mixed->initializers.items[i]->name);
    for (size_t i = 0; i < mixed->inputs.count; i++) {
        const Value *input = mixed->inputs.items[i].value;
        bool is_by_position = mixed->owner && i < original->inputs.count;
        values[input->id] =
            is_by_position ? original->inputs.items[i].value : map_get(&scope.values, input->name);
    }
    FOR_NODES(node, mixed)
        match_node(matcher, &scope, node);
}

Matching match_models(Arena *arena, const Model *original, const Model *mixed) {
    Arena *scratch = scratch_arena();
    Matcher matcher = {scratch,
                       {NEW_ARRAY(arena, const Node *, mixed->node_count),
                        NEW_ARRAY(arena, const Value *, mixed->value_count)},
                       NEW_ARRAY(scratch, bool, original->node_count)};
    match_graph(&matcher, original->graph, mixed->graph);
    arena_free(scratch);
    return matcher.matching;
}
