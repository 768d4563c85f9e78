#include "passes/weights/layers.h"

#include "ops/constant.h"
#include "ops/op.h"
#include "passes/weights/catalog.h"
#include "passes/weights/formulas.h"
#include "passes/weights/tables.h"

typedef struct {
    const Value *table; // the largest stored tensor that it is a form of; null if none
    bool is_constant;   // no float that varies goes into it
    bool is_estimate;
    enum { UNREAD, FIXED, LEARNED } verdict; // on a stored tensor, which is read only on demand
} Fact;

struct Layers {
    // By value id.
    Fact *facts;
    bool *are_frequencies;
};

static const Fact *fact_of(const Layers *layers, const Value *value) {
    static const Fact NONE = {.is_constant = true};
    return value ? &layers->facts[value->id] : &NONE;
}

bool is_estimate(const Layers *layers, const Value *value) {
    return fact_of(layers, value)->is_estimate;
}

bool is_constant(const Layers *layers, const Value *value) {
    return fact_of(layers, value)->is_constant;
}

bool is_frequency(const Layers *layers, const Value *stored) {
    return layers->are_frequencies[stored->id];
}

const Literal *learned_weight_of(Layers *layers, const Node *node) {
    for (size_t i = 0; op_class(node) == CLASS_ALLOW && i < node->input_count; i++) {
        const Value *input = node_input(node, i), *table = fact_of(layers, input)->table;
        if (!table || !dtype_in(input->type.dtype, FLOATS) || input_in(i, node->def->bias_inputs))
            continue;
        Fact *fact = &layers->facts[table->id];
        if (fact->verdict == UNREAD)
            fact->verdict = is_frequency(layers, table) || table_is_fixed(value_literal(table))
                                ? FIXED
                                : LEARNED;
        if (fact->verdict == LEARNED)
            return value_literal(table);
    }
    return NULL;
}

// Integers only pick or shape, unless they are what is converted.
static bool is_operand(const Node *node, size_t i) {
    const Value *input = node_input(node, i);
    if (!input || op_has(node, OP_SHAPE_ONLY))
        return false;
    return i == 0 || (!dtype_in(input->type.dtype, INTEGERS) && !op_has(node, OP_CONVERTS));
}

static const Value *larger(const Value *table, const Value *other) {
    return !table || (other && value_literal(other)->count > value_literal(table)->count) ? other
                                                                                          : table;
}

// One that is too small to be worth storing in half counts too, as for an alphabet of four letters.
static bool is_lookup(const Node *node) {
    if (!op_has(node, OP_MOVES))
        return false;
    const Literal *table = value_literal_behind(node_input(node, 0));
    return op_class(node) == CLASS_ALLOW ||
           (table && reads_as_embedding(&node->inputs[0]) && !table_is_fixed(table));
}

// A weight stays one while only constants are applied to it, or a factor such as a style.
static Fact fact_after(Layers *layers, const Node *node) {
    bool is_opaque = !node->def || node_subgraph_after(node, NULL);
    Fact fact = {.is_constant = !is_opaque && !op_has(node, OP_SHAPE_ONLY | OP_RANDOM),
                 .is_estimate = is_opaque};
    for (size_t i = 0; i < node->input_count; i++) {
        const Fact *input = fact_of(layers, node_input(node, i));
        fact.is_estimate |= input->is_estimate && !op_has(node, OP_SHAPE_ONLY);
        fact.is_constant &= input->is_constant || !is_operand(node, i);
        fact.table = is_operand(node, i) ? larger(fact.table, input->table) : fact.table;
    }
    // Rows of a matrix are embeddings, and those of a larger table are the weights of a layer each.
    if (fact.table && is_lookup(node))
        fact.is_constant &= value_literal(fact.table)->rank > 2;
    bool modulates = node_is(node, "Mul") || node_is(node, "Div") || op_has(node, OP_REARRANGES);
    if (fact.table && !fact.is_constant &&
        !(modulates && literal_looks_learned(value_literal(fact.table))))
        fact.table = NULL;
    fact.is_estimate = fact.is_estimate || (!fact.is_constant && learned_weight_of(layers, node));
    return fact;
}

// A Scan over stacked layers hands its body one weight after the other.
static void enter_subgraphs(Arena *arena, const Layers *layers, const Node *node) {
    for (const Graph *graph = NULL; (graph = node_subgraph_after(node, graph));)
        for (size_t i = 0; i < graph->inputs.count; i++)
            layers->facts[graph->inputs.items[i].value->id].is_estimate = true;
    Channels channels = {0};
    if (node->def && node->def->channels)
        node->def->channels(arena, node, &channels);
    for (size_t i = 0; i < channels.count; i++) {
        const Channel *channel = &channels.items[i];
        if (channel->inner_input && channel->outer_input && !channel->inner_outputs[0])
            layers->facts[channel->inner_input->id] = *fact_of(layers, channel->outer_input->value);
    }
}

enum { LARGEST_CONE = 64 };

// The floats that an angle is computed from.
typedef struct {
    const Value *values[LARGEST_CONE];
    size_t count;
    bool has_positions, has_float_input;
} Cone;

static bool add_to_cone(Cone *cone, const Value *value) {
    if (!dtype_in(value->type.dtype, FLOATS)) {
        cone->has_positions |= !value_literal(value);
        return true;
    }
    for (size_t i = 0; i < cone->count; i++)
        if (cone->values[i] == value)
            return true;
    if (cone->count < LARGEST_CONE)
        cone->values[cone->count++] = value;
    return cone->count < LARGEST_CONE;
}

// False if it is large, or has a tensor of both signs, as the layers of a periodic network do.
static bool fill_cone(Cone *cone) {
    for (size_t i = 0; i < cone->count; i++) {
        const Value *value = cone->values[i];
        const Node *node = value->producer;
        const Literal *literal = value_literal(value);
        if (literal && literal->count > 1 && !table_has_one_sign(literal))
            return false;
        cone->has_positions |= literal && holds_even_steps(literal);
        cone->has_float_input |= !literal && !node;
        for (size_t k = 0; node && k < node->input_count; k++)
            if (node_input(node, k) && !add_to_cone(cone, node_input(node, k)))
                return false;
    }
    return true;
}

static void mark_frequencies(const Layers *layers, const Value *angles) {
    Cone cone = {{angles}, 1};
    if (!angles || !fill_cone(&cone))
        return;
    for (size_t i = 0; i < cone.count; i++) {
        const Literal *literal = value_literal(cone.values[i]);
        if (literal && !is_uniform(literal) &&
            ((cone.has_positions && !cone.has_float_input) || is_geometric(literal)))
            layers->are_frequencies[cone.values[i]->id] = true;
    }
}

Layers *find_layers(Arena *arena, const Model *model) {
    Layers *layers = NEW(arena, Layers);
    layers->facts = NEW_ARRAY(arena, Fact, model->value_count);
    layers->are_frequencies = NEW_ARRAY(arena, bool, model->value_count);
    FOR_ALL_NODES(node, model->graph)
        if (node_is(node, "Sin") || node_is(node, "Cos"))
            mark_frequencies(layers, node_input(node, 0));
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++)
            layers->facts[graph->initializers.items[i]->id] =
                (Fact){graph->initializers.items[i], true};
    FOR_ALL_NODES(node, model->graph) {
        const Value *first = node_output(node, 0);
        Fact fact = first && value_literal(first) ? (Fact){first, true} : fact_after(layers, node);
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                layers->facts[node->outputs[i]->id] = fact;
        enter_subgraphs(arena, layers, node);
    }
    return layers;
}
