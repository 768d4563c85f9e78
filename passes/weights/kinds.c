#include "passes/weights/kinds.h"

#include "ops/constant.h"
#include "ops/quantize/groups.h"
#include "passes/weights/formulas.h"
#include "passes/weights/tables.h"

// Real chains are far shorter. The bound keeps the walks from each tensor short.
enum { MOST_STEPS = 16 };

static bool shifts(const Node *node) {
    return node && (node_is(node, "Add") || node_is(node, "Sub"));
}

static bool scales(const Node *node) {
    return node && (node_is(node, "Mul") || node_is(node, "Div"));
}

static bool only_moves(const Node *node) {
    return op_has(node, OP_MOVES | OP_CONVERTS) && op_class(node) != CLASS_ALLOW;
}

// The operand that varies, of arithmetic with a constant; null for any other node.
static const Value *affine_operand(const Layers *layers, const Node *node) {
    if (!shifts(node) && !scales(node))
        return NULL;
    const Value *a = node_input(node, 0), *b = node_input(node, 1);
    return is_constant(layers, a) == is_constant(layers, b) ? NULL : is_constant(layers, a) ? b : a;
}

// The first node that reads its elements; null if there is none.
static const Node *next_node(const Node *node) {
    for (const Use *use = node_output(node, 0) ? node->outputs[0]->uses : NULL; use;
         use = use->next)
        if (!op_has(use->node, OP_SHAPE_ONLY))
            return use->node;
    return NULL;
}

// The first node after it that is more than a move or, if `is_affine`, arithmetic with a constant.
static const Node *node_ahead(const Layers *layers, const Node *node, bool is_affine) {
    node = next_node(node);
    for (int i = 0; i < MOST_STEPS && node && node_output(node, 0); i++) {
        if (!only_moves(node) && !(is_affine && affine_operand(layers, node)))
            break;
        node = next_node(node);
    }
    return node;
}

// The same backwards, past both.
static const Node *node_behind(const Layers *layers, const Value *value) {
    for (int i = 0; i < MOST_STEPS && value->producer; i++) {
        const Node *node = value->producer;
        const Value *before = only_moves(node) ? node_input(node, 0) : affine_operand(layers, node);
        if (!before)
            break;
        value = before;
    }
    return value->producer;
}

static bool is_product(const Node *node) {
    return node && op_class(node) == CLASS_ALLOW && !node_is(node, "Gather");
}

// ---- Parts of layers

// As the scores of attention are.
static bool is_product_of_data(const Layers *layers, const Node *node) {
    return node_is(node, "MatMul") && is_estimate(layers, node_input(node, 0)) &&
           is_estimate(layers, node_input(node, 1));
}

static bool is_layers_bias(const Layers *layers, const Use *reader, const Literal *literal) {
    const Node *node = reader->node;
    size_t i = use_index(reader);
    if (node_is(node, "Add")) {
        const Node *before = node_input(node, !i)->producer;
        return long_axes(literal) <= 1 && is_product(before) && !is_product_of_data(layers, before);
    }
    return node->def && input_in(i, node->def->bias_inputs & ~node->def->mask_inputs);
}

static bool is_fixed_factor(Layers *layers, const Use *reader, const Stored *stored) {
    const Literal *literal = stored->literal;
    if (is_frequency(layers, stored->value) || holds_waves(literal))
        return true;
    if (reads_as_embedding(reader))
        return holds_selections(literal);
    bool is_filter = strstr(reader->node->op_type, "Conv");
    // The identity is how some learned matrices start.
    return is_ramp(literal) || holds_sparse_weights(literal) || holds_regular_weights(literal) ||
           (is_filter ? holds_symmetric_filters(literal)
                      : holds_selections(literal) && !is_identity(literal));
}

// Spectral normalisation divides a weight by u W v, where u and v are what power iteration found.
static bool is_singular_vector(const Layers *layers, const Node *node, const Literal *literal) {
    for (int i = 0;
         i < MOST_STEPS && node && node_output(node, 0) && is_constant(layers, node->outputs[0]) &&
         !node_is(node, "Sqrt") && !node_is(node, "ReduceL2");
         i++) {
        const Node *next = next_node(node);
        if (next && node_is(next, "Div") && node_input(next, 1) == node->outputs[0])
            return is_constant(layers, next->outputs[0]) && is_unit_vector(literal);
        node = next;
    }
    return false;
}

// ---- Statistics

static bool has_bias(const Layers *layers, const Node *node) {
    for (size_t i = 0; is_product(node) && i < node->input_count; i++)
        if (node_input(node, i) && input_in(i, node->def->bias_inputs))
            return true;
    const Value *sums = shifts(node) ? affine_operand(layers, node) : NULL;
    return sums && is_product(sums->producer);
}

// Whether the node is the Mul that undoes a standardisation of the model's result.
static bool restores_units(const Layers *layers, const Node *node) {
    const Value *data = node && node_is(node, "Mul") ? affine_operand(layers, node) : NULL;
    const Literal *spread =
        data ? value_literal_behind(node_input(node, node_input(node, 0) == data)) : NULL;
    return spread && spread->rank > 0 && table_has_one_sign(spread) && !is_filled_with(spread, 1) &&
           has_bias(layers, data->producer) &&
           node_ahead(layers, node, true) == node->graph->results;
}

// What follows a normalisation is its learned gain and bias.
static bool is_normalised(const Layers *layers, const Value *value) {
    const Node *node = node_behind(layers, value);
    return node && (scales(node) || strstr(node->op_type, "Normalization"));
}

static bool has_partner(const Layers *layers, const Node *node, const Value *data) {
    bool (*complements)(const Node *) = shifts(node) ? scales : shifts;
    const Node *before = data->producer, *after = next_node(node);
    return (complements(before) && affine_operand(layers, before)) ||
           (complements(after) && affine_operand(layers, after));
}

// A weight of a few elements does not show that it was learned, so the data must be an input then.
static bool is_first_layer(Layers *layers, const Node *layer, const Value *data) {
    if (!is_product(layer) || is_estimate(layers, data))
        return false;
    const Value *factor = node_input(layer, 1);
    const Literal *weight = factor ? value_literal_behind(factor) : NULL;
    return learned_weight_of(layers, layer) ||
           (weight && weight->count < FEWEST_LEARNED && !node_behind(layers, data));
}

// Layers add and multiply by their parameters, so for those two it takes a pair to tell.
static bool standardises_input(Layers *layers, const Node *node, const Value *data,
                               const Literal *literal) {
    if (!is_first_layer(layers, node_ahead(layers, node, true), data) ||
        (scales(node) && !table_has_one_sign(literal)))
        return false;
    if (node_is(node, "Sub") || node_is(node, "Div"))
        return true;
    return long_axes(literal) <= 1 && !is_filled_with(literal, scales(node)) &&
           has_partner(layers, node, data) && !is_normalised(layers, data);
}

// As the Sub of (x - mean) / deviation does, wherever it is.
static bool centres(const Layers *layers, const Node *node) {
    return node && node_is(node, "Sub") && affine_operand(layers, node) == node_input(node, 0) &&
           scales(next_node(node)) && affine_operand(layers, next_node(node));
}

static bool is_variance(const Layers *layers, const Node *node) {
    const Node *root = node_is(node, "Add") ? next_node(node) : node;
    return root && node_is(root, "Sqrt") && is_constant(layers, root->outputs[0]);
}

// A frozen batch norm may be spelled as x * scale + (bias - mean * scale).
static bool is_scaled_mean(const Layers *layers, const Use *reader) {
    const Node *node = reader->node, *next = next_node(node);
    if (!node_is(node, "Mul") || !next || !node_is(next, "Sub") ||
        node_input(next, 1) != node->outputs[0] || !is_constant(layers, next->outputs[0]))
        return false;
    const Node *scale = node_input(node, !use_index(reader))->producer;
    return scales(scale);
}

// As in deviation + epsilon, or highest - lowest.
static bool prepares_divisor(const Layers *layers, const Node *node) {
    return (shifts(node) || node_is(node, "Reciprocal") || node_is(node, "Max") ||
            node_is(node, "Clip")) &&
           is_constant(layers, node_output(node, 0));
}

static bool is_statistic(Layers *layers, const Use *reader, const Literal *literal) {
    const Node *node = reader->node;
    if (literal->count > 1 && (is_variance(layers, node) || is_scaled_mean(layers, reader)))
        return true;
    for (int i = 0; i < MOST_STEPS && node && prepares_divisor(layers, node); i++)
        node = next_node(node);
    const Value *data = affine_operand(layers, node);
    if (!data || (node != reader->node && !scales(node)))
        return false;
    if (centres(layers, node) || (scales(node) && centres(layers, data->producer)))
        return true;
    return node == reader->node && (restores_units(layers, shifts(node) ? data->producer : node) ||
                                    standardises_input(layers, node, data, literal));
}

// ---- What an exporter adds

// The scale of attention, an epsilon or an exponent.
static bool is_in_formula(Layers *layers, const Use *reader) {
    const Node *next = node_ahead(layers, reader->node, false);
    return (node_is(reader->node, "Pow") && use_index(reader) == 1) ||
           (next && (node_is(next, "Softmax") || node_is(next, "Sqrt") ||
                     is_product_of_data(layers, next)));
}

static bool is_filler(const Catalog *catalog, const Use *reader, const Stored *stored) {
    const Node *node = reader->node, *before = node_input(node, 0)->producer;
    // A group normalisation is spelled with an InstanceNormalization, and its own weights follow.
    bool is_spelled =
        node_is(node, "InstanceNormalization") && before && node_is(before, "Reshape");
    bool is_state = is_product(node) && (use_index(reader) == 5 || use_index(reader) == 6);
    // A fresh parameter loses its name where it is reshaped to broadcast.
    bool may_be_folded = op_has(node, OP_ELEMENTWISE) && long_axes(stored->literal) == 1;
    return (is_spelled || is_state || (!may_be_folded && is_anonymous(catalog, stored))) &&
           is_uniform(stored->literal);
}

// ---- The verdict

// A layer's own gain or bias may start as any of these, so it counts who reads it.
static bool is_fixed_operand(const Layers *layers, const Use *reader, const Literal *literal) {
    const Node *node = reader->node;
    if (node_is(node, "Gather") || node_is(node, "GatherElements"))
        return is_monotonic(literal);
    if (strstr(node->op_type, "Normalization"))
        return false;
    const Value *data = affine_operand(layers, node);
    bool may_be_gain_or_bias =
        data && long_axes(literal) == 1 && !node_is(node, "Sub") &&
        (is_normalised(layers, data) || is_product(node_behind(layers, data)));
    return (scales(node) &&
            (is_geometric(literal) || is_window(literal) || holds_regular_weights(literal))) ||
           (!may_be_gain_or_bias && holds_even_steps(literal));
}

static StoredKind kind_as_operand(const Catalog *catalog, Layers *layers, const Use *reader,
                                  const Stored *stored) {
    const Literal *literal = stored->literal;
    if (holds_huge_numbers(literal) || holds_whole_numbers(literal))
        return KIND_MASK;
    if (is_frequency(layers, stored->value) || holds_waves(literal) ||
        is_fixed_operand(layers, reader, literal))
        return KIND_TABLE;
    // An exporter folds the first step of an unrolled layer, with a row for each of the batch.
    if (shifts(reader->node) && is_anonymous(catalog, stored) && repeats_a_row(literal))
        return KIND_TABLE;
    if (is_statistic(layers, reader, literal))
        return KIND_STATISTIC;
    if (literal->count > 1)
        return is_filler(catalog, reader, stored) ? KIND_FILLER : KIND_PARAMETER;
    return is_anonymous(catalog, stored) ||
                   (!is_path(stored->value->name) && is_in_formula(layers, reader))
               ? KIND_NUMBER
               : KIND_PARAMETER;
}

// Dynamic quantisation multiplies a weight's scales by that of the data.
static bool is_quantization_scale(const Use *reader) {
    const Node *node = reader->node;
    size_t i = use_index(reader);
    const Node *beside = node_is(node, "Mul") ? node_input(node, !i)->producer : NULL;
    return (beside && is_quantizer(beside)) ||
           (i > 0 && (is_quantizer(node) || strstr(node->op_type, "QLinear")));
}

static StoredKind kind_for(const Catalog *catalog, Layers *layers, const Use *reader,
                           const Stored *stored) {
    const Node *node = reader->node;
    size_t i = use_index(reader);
    if (use_is_graph_output(reader))
        return KIND_PARAMETER;
    if (i > 0 && node->def && input_in(i, node->def->fixed_inputs))
        return node_is(node, "BatchNormalization") ? KIND_RUNNING : KIND_SETTING;
    if (is_quantization_scale(reader))
        return KIND_SETTING;
    if (stored->literal->rank == 0)
        return KIND_NUMBER;
    if (is_singular_vector(layers, node, stored->literal))
        return KIND_TABLE;
    if (reads_as_factor(reader) || reads_as_embedding(reader))
        return is_fixed_factor(layers, reader, stored) ? KIND_TABLE : KIND_PARAMETER;
    if (is_layers_bias(layers, reader, stored->literal))
        return holds_huge_numbers(stored->literal) ? KIND_MASK : KIND_PARAMETER;
    return node_is(node, "PRelu") ? KIND_PARAMETER
                                  : kind_as_operand(catalog, layers, reader, stored);
}

static StoredKind kind_of_codes(const Stored *stored) {
    for (size_t i = 0; i < stored->readers.count; i++)
        if (reads_as_factor(stored->readers.items[i]) ||
            reads_as_embedding(stored->readers.items[i]))
            return KIND_CODES;
    return KIND_SETTING;
}

// It takes one reader to make a parameter, but statistics are never that: the mean that is taken
// from the input may be added to the result. Zeros or ones may be several tensors that were merged.
StoredKind stored_kind(const Catalog *catalog, Layers *layers, const Stored *stored) {
    enum { MOST_READERS = 8 }; // that are asked, since each may read all the elements
    if (!dtype_in(stored->literal->dtype, FLOATS))
        return kind_of_codes(stored);
    StoredKind kind = KIND_SETTING;
    for (size_t i = 0; i < stored->readers.count; i++) {
        const Use *reader = stored->readers.items[i];
        if (i >= MOST_READERS && !node_is(reader->node, "BatchNormalization"))
            continue;
        StoredKind own = kind_for(catalog, layers, reader, stored);
        if (own == KIND_RUNNING || (own == KIND_STATISTIC && !is_filled_with(stored->literal, 0) &&
                                    !is_filled_with(stored->literal, 1)))
            return own;
        kind = own == KIND_PARAMETER || kind == KIND_SETTING ? own : kind;
    }
    return kind;
}
