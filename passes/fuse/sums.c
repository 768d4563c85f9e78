// An Add takes over the products that only it reads (ops/fused/product_sum.h): a residual, an
// adapter, or the gradients from a tensor's several users.
//
// Needs: a graph whose types are lowered, and which no gradient is still to be taken of.
// Leaves: no dead code.
#include "ops/fused/product_sum.h"
#include "passes/fuse/fuse.h"
#include "passes/passes.h"

typedef struct {
    Terms terms;
    Value *inputs[MOST_TERMS][TERM_INPUTS];
    Value *addend;
    const Node *main; // which gives the name
    bool has_bias;
} Sum;

// Only ampc's own kernel adds in the cache. oneDNN may be the faster for half arithmetic, and for
// factors that are all fp32.
static bool can_be_term(const Node *node) {
    if (!is_product(node) || !node->def->schema || node->arithmetic ||
        attr_find(node, "activation") || attr_find(node, "low"))
        return false;
    bool has_half = false;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (input && i >= TERM_INPUTS)
            return false;
        has_half |=
            input && input_in(i, node->def->factor_inputs) && dtype_in(input->type.dtype, HALVES);
    }
    return has_half;
}

// The node that makes the value, if it need not run once the Add has taken it over.
static const Node *absorbable(const Value *value, const Node *add) {
    const Node *node = value->producer;
    if (!node || node->graph != add->graph || !(terms_of(node) || can_be_term(node)))
        return NULL;
    size_t readers = 0;
    for (const Use *use = value->uses; use && readers < 2; use = use->next)
        readers += reads_elements(use->node) || node->def->shape_inputs;
    return readers == 1 ? node : NULL;
}

static bool add_addend(Sum *sum, Value *value) {
    bool has_room = !value || !sum->addend;
    sum->addend = value ? value : sum->addend;
    return has_room;
}

// The term's inputs are those of `node` from `first` on.
static bool add_term(Sum *sum, const Node *term, const Node *node, size_t first) {
    bool has_bias = term->def == &op_FusedMatMul && node_input(node, first + LAYER_BIAS);
    if (sum->terms.count == MOST_TERMS || (has_bias && sum->has_bias))
        return false;
    sum->has_bias |= has_bias;
    for (size_t i = 0; i < TERM_INPUTS; i++)
        sum->inputs[sum->terms.count][i] = node_input(node, first + i);
    sum->terms.nodes[sum->terms.count++] = term;
    return true;
}

// Each returns false if there is no room.
static bool add_products(Sum *sum, const Node *node) {
    if (!sum->main || constant_of(node_input(node, LAYER_WEIGHTS)))
        sum->main = node;
    const Terms *terms = terms_of(node);
    if (!terms) // a copy, as one that stays to give its shape loses its kernel
        return add_term(sum, arena_copy(node->graph->model->arena, node, 1, sizeof *node), node, 0);
    for (int i = 0; i < terms->count; i++)
        if (!add_term(sum, terms->nodes[i], node, (size_t)i * TERM_INPUTS))
            return false;
    return add_addend(sum, node_input(node, (size_t)terms->count * TERM_INPUTS));
}

// A vector that is added after an adapter is still a bias.
static bool add_bias(Sum *sum, Value *value) {
    const Literal *vector = weight_behind(value);
    for (int i = 0; vector && vector->rank == 1 && !sum->has_bias && i < sum->terms.count; i++) {
        const Node *term = sum->terms.nodes[i];
        const Literal *weights =
            term->def == &op_FusedMatMul ? weight_behind(sum->inputs[i][LAYER_WEIGHTS]) : NULL;
        if (weights && weights->rank == 2 &&
            weights->dims[!attr_int(term, "transB", 0)] == vector->count) {
            sum->inputs[i][LAYER_BIAS] = value;
            return sum->has_bias = true;
        }
    }
    return false;
}

// Takes over the producers of these operands, and reads the other as it is.
static bool gather_sum(Sum *sum, const Node *add, InputSet absorbed) {
    *sum = (Sum){0};
    Value *other = NULL;
    for (size_t i = 0; i < 2; i++) {
        const Node *producer = absorbable(node_input(add, i), add);
        if (!input_in(i, absorbed))
            other = node_input(add, i);
        else if (!producer || !add_products(sum, producer))
            return false;
    }
    return add_bias(sum, other) || add_addend(sum, other);
}

static void fuse_sum(Node *add) {
    Sum sum;
    if (!gather_sum(&sum, add, INPUT(0) | INPUT(1)) && !gather_sum(&sum, add, INPUT(1)) &&
        !gather_sum(&sum, add, INPUT(0)))
        return;
    size_t count = (size_t)sum.terms.count * TERM_INPUTS;
    Node *fused = node_instead(add, product_sum_new(add->graph->model->arena, &sum.terms), count);
    fused->name = sum.main->name;
    fused->mixes_floats = true;
    for (size_t i = 0; i < count; i++)
        node_set_input(fused, i, sum.inputs[i / TERM_INPUTS][i % TERM_INPUTS]);
    node_set_input(fused, count, sum.addend);
    Node *producers[] = {node_input(add, 0)->producer, node_input(add, 1)->producer};
    take_over(fused, add);
    for (size_t i = 0; i < 2; i++)
        if (producers[i] && producers[i]->graph == fused->graph)
            retire_if_unread(producers[i]);
}

void pass_fuse_sums(Model *model) {
    FOR_NODES(node, model->graph)
        if (node_is(node, "Add") && reads_elements(node) && has_mixed_floats(node->outputs[0]))
            fuse_sum(node);
    pass_remove_dead_code(model);
}
