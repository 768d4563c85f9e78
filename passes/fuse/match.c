// Asking what a value is made of.
#include <math.h>

#include "passes/fuse/fuse.h"

// Before folding, a constant may be a Constant node.
static const Literal *setting_of(const Value *value) {
    const Literal *literal = value && !value->is_input ? value_literal(value) : NULL;
    return literal && !literal->sparse_values ? literal : NULL;
}

bool scalar_of(const Value *value, float *scalar) {
    const Literal *literal = setting_of(value);
    if (!literal || !dtype_in(literal->dtype, MIXED_FLOATS) || literal->count != 1 ||
        literal->rank > 1)
        return false;
    literal_read_floats(literal, 0, 1, scalar);
    return true;
}

bool is_scalar(const Value *value, float wanted) {
    float scalar;
    return scalar_of(value, &scalar) && scalar == wanted;
}

float *vector_of(Arena *arena, const Value *value, int64_t count, int rank) {
    const Literal *literal = constant_of(value);
    if (!literal || !has_mixed_floats(value) || literal->rank > (size_t)rank)
        return NULL;
    if (literal->count != 1 &&
        (literal->count != count || literal->dims[literal->rank - 1] != count))
        return NULL;
    float *vector = NEW_ARRAY(arena, float, MAX(count, 1));
    literal_read_floats(literal, 0, literal->count, vector);
    for (int64_t i = literal->count; i < count; i++)
        vector[i] = vector[0];
    return vector;
}

bool reads_elements(const Node *node) {
    return !op_has(node, OP_SHAPE_ONLY);
}

static size_t readers_from(const Value *value) {
    size_t count = 0;
    for (const Use *use = value ? value->uses : NULL; use; use = use->next)
        if (is_precision_cast(use->node) && use->node->graph == value->graph)
            count += readers_from(use->node->outputs[0]);
        else
            count += reads_elements(use->node);
    return count;
}

size_t reader_count(const Value *value) {
    return readers_from(before_casts(value));
}

Node *made_by(const Value *value, const char *op_type, const Node *user) {
    Node *node = has_mixed_floats(value) ? before_casts(value)->producer : NULL;
    return node && node->def && same(node->op_type, op_type) && node->graph == user->graph ? node
                                                                                           : NULL;
}

Node *made_only_by(const Value *value, const char *op_type, const Node *user) {
    Node *node = made_by(value, op_type, user);
    return node && reader_count(value) == 1 ? node : NULL;
}

Ints permutation_of(const Node *node) {
    Ints perm = node && node_is(node, "Transpose") ? attr_ints(node, "perm") : (Ints){0};
    unsigned seen = 0;
    for (size_t i = 0; i < perm.count; i++)
        seen |= perm.items[i] >= 0 && perm.items[i] < MAX_RANK ? 1U << perm.items[i] : 0;
    return perm.count <= MAX_RANK && seen == (1U << perm.count) - 1 ? perm : (Ints){0};
}

Ints ints_of(const Value *value) {
    const Literal *list = setting_of(value);
    if (!list || list->dtype != DTYPE_I64 || list->rank != 1)
        return (Ints){0};
    return (Ints){literal_elements(value->graph->model->arena, list), (size_t)list->count};
}

Ints mean_axes(const Node *node) {
    if (!node || !node_is(node, "ReduceMean"))
        return (Ints){0};
    // An attribute before opset 18.
    return node_input(node, 1) ? ints_of(node_input(node, 1)) : attr_ints(node, "axes");
}

static void add_factor(Factors *factors, Value *value) {
    if (factors->count < MOST_FACTORS)
        factors->items[factors->count] = value;
    factors->count++;
}

// The exponent of a Pow, if it is 2 or 3; else 0.
static int small_exponent(const Node *pow) {
    const Literal *literal = setting_of(node_input(pow, 1));
    if (!literal || literal->count != 1 || literal->rank > 1 || !dtype_in(literal->dtype, RUNNABLE))
        return 0;
    Tensor tensor = {.dtype = literal->dtype};
    tensor.data = (void *)literal_elements(pow->graph->model->arena, literal);
    double exponent = tensor_real(&tensor, 0);
    return exponent == 2 || exponent == 3 ? (int)exponent : 0;
}

static void collect_factors(Factors *factors, Value *value, const Node *user, int depth) {
    enum { DEEPEST = 5 };
    float scalar;
    if (scalar_of(value, &scalar) && setting_of(value)->rank == 0) {
        factors->coefficient *= scalar;
        return;
    }
    const Node *node = value->producer;
    bool is_open =
        node && depth < DEEPEST && (node == user || made_only_by(value, node->op_type, user));
    if (is_open && node_is(node, "Mul")) {
        collect_factors(factors, operand_of(node, 0), user, depth + 1);
        collect_factors(factors, operand_of(node, 1), user, depth + 1);
    } else if (is_open && node_is(node, "Div") && scalar_of(node_input(node, 1), &scalar) &&
               isnormal(scalar)) {
        factors->coefficient /= scalar;
        factors->has_axis |= setting_of(node_input(node, 1))->rank > 0;
        collect_factors(factors, operand_of(node, 0), user, depth + 1);
    } else if (is_open && node_is(node, "Pow") && small_exponent(node)) {
        factors->has_axis |= setting_of(node_input(node, 1))->rank > 0;
        for (int i = small_exponent(node); i > 0; i--)
            add_factor(factors, operand_of(node, 0));
    } else {
        add_factor(factors, value);
    }
}

Factors factors_of(Value *value, const Node *user) {
    Factors factors = {.coefficient = 1};
    collect_factors(&factors, before_casts(value), user, 0);
    return factors;
}
