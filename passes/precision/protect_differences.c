// A difference of near-equal terms keeps the errors of both and little else, so all that leads to
// one stays in fp32. Terms are taken to be near equal if they are related: both come from one
// tensor, as in E[x*x] - E[x]*E[x], or one is a constant that was chosen to match the other, as in
// 1 - p and x - mean. So are two that no learned layer has touched, since raw data may be anything.
//
// A logarithm is treated alike. It makes the tiny elements that cancellation leaves in a spectrum
// count as much as the large ones.
#include "ops/constant.h"
#include "passes/precision/sources.h"

// Real formulas are far smaller. The bound keeps the search linear in the size of the graph.
enum { MAX_ORIGINS = 32 };

typedef struct {
    const Value *value;
    const Node *layer; // the learned one that lies on the way from it, if any
    bool is_squared, is_summed;
} Origin;

// The tensors that a term is computed from, the nearest first.
typedef struct {
    Origin items[MAX_ORIGINS];
    int count;
} Origins;

static const Origin *find_origin(const Origins *origins, const Value *value) {
    for (int i = 0; i < origins->count; i++)
        if (origins->items[i].value == value)
            return &origins->items[i];
    return NULL;
}

static void add_origin(Origins *origins, Origin origin) {
    const Value *value = origin.value;
    if (value && dtype_in(value->type.dtype, FLOATS) && !value_literal_behind(value) &&
        origins->count < MAX_ORIGINS && !find_origin(origins, value))
        origins->items[origins->count++] = origin;
}

static bool squares(const Node *node) {
    return (node_is(node, "Mul") && node_input(node, 0) == node_input(node, 1)) ||
           node_is(node, "Pow") || node_is(node, "ReduceSumSquare") || node_is(node, "ReduceL2");
}

static void trace_back(Layers *layers, Origins *origins) {
    for (int next = 0; next < origins->count; next++) {
        Origin origin = origins->items[next];
        const Node *node = origin.value->producer;
        if (!node || origin.layer)
            continue;
        origin.layer = learned_weight_of(layers, node) ? node : NULL;
        origin.is_squared |= origin.is_summed && squares(node);
        origin.is_summed |= op_has(node, OP_REDUCES);
        origin.is_squared |= op_has(node, OP_REDUCES) && squares(node);
        for (size_t i = 0; i < (op_has(node, OP_CONVERTS) ? 1 : node->input_count); i++) {
            origin.value = node_input(node, i);
            add_origin(origins, origin);
        }
    }
}

// A learned layer makes a stranger of its input, but for the product in |x|^2 - 2 x.w + |w|^2.
static const Origin *common_origin(const Origins *these, const Origins *those) {
    for (int i = 0; i < these->count; i++) {
        const Origin *own = &these->items[i], *other = find_origin(those, own->value);
        if (other && !other->layer && (!own->layer || other->is_squared))
            return own;
    }
    return NULL;
}

static bool is_negated(const Value *value) {
    const Node *node = before_rearranging(value)->producer;
    if (node && node_is(node, "Mul"))
        return scalar_behind(node_input(node, 0)) < 0 || scalar_behind(node_input(node, 1)) < 0;
    return (node && node_is(node, "Neg")) || scalar_behind(value) < 0;
}

// If so, its last input is one term, and the others make the other.
static bool subtracts(const Node *node) {
    if (node_is(node, "Gemm"))
        return node_input(node, 2) &&
               attr_float(node, "alpha", 1) * attr_float(node, "beta", 1) < 0;
    return node_is(node, "Sub") || (node_is(node, "Add") && is_negated(node_input(node, 0)) !=
                                                                is_negated(node_input(node, 1)));
}

// The rest of a sum may be what cancels, as the last term does in (a*a - 2*a*b) + b*b.
static void protect_rest_of_sum(Walk *walk, const Node *node, const char *goal) {
    enum { MOST_TERMS = 4 };
    for (int term = 0; term < MOST_TERMS; term++) {
        const Use *use = node->outputs[0]->uses;
        if (!use || use->next || !(node_is(use->node, "Add") || node_is(use->node, "Sub")))
            return;
        node = use->node;
        protect_with_sources(walk, node, CAUSE_CANCELLATION, goal);
    }
}

// A softmax ignores a shift, so a mask or a bias that is taken from its scores cancels nothing.
static bool ends_in_softmax(const Node *node) {
    enum { MOST_STEPS = 6 };
    for (int step = 0; step < MOST_STEPS && node_output(node, 0); step++) {
        const Use *use = node->outputs[0]->uses;
        while (use && op_has(use->node, OP_SHAPE_ONLY))
            use = use->next;
        node = use ? use->node : NULL;
        if (!node || node_is(node, "Softmax"))
            return node != NULL;
        if (!op_has(node, OP_MOVES | OP_CONVERTS) && !node_is(node, "Add") &&
            !node_is(node, "Sub") && !node_is(node, "Mul"))
            break;
    }
    return false;
}

static bool has_square(const Origins *origins) {
    for (int i = 0; i < origins->count; i++)
        if (origins->items[i].is_squared)
            return true;
    return false;
}

static void protect_if_related(Walk *walk, const Node *node) {
    Origins first = {0}, second = {0};
    for (size_t i = 0; i + 1 < node->input_count; i++)
        add_origin(&first, (Origin){node_input(node, i),
                                    learned_weight_of(walk->layers, node) ? node : NULL});
    add_origin(&second, (Origin){node_input(node, node->input_count - 1)});
    trace_back(walk->layers, &first);
    trace_back(walk->layers, &second);
    const Origin *common = common_origin(&first, &second);
    common = common ? common : common_origin(&second, &first);
    // Scores that are expanded distances do cancel.
    if (!common || (ends_in_softmax(node) && !has_square(&first) && !has_square(&second)))
        return;
    const char *goal = node_detail(walk->plan, node);
    protect_with_sources(walk, node, CAUSE_CANCELLATION, goal);
    if (common->layer)
        protect_with_sources(walk, common->layer, CAUSE_CANCELLATION, goal);
    protect_rest_of_sum(walk, node, goal);
}

// The other operand, if the node is this operator and applies one constant per channel to it.
static const Value *per_channel_operand(const Node *node, const char *op_type) {
    for (size_t i = 0; node && node_is(node, op_type) && i < 2; i++) {
        const Literal *literal = value_literal_behind(node_input(node, i));
        if (literal && literal->count > 1 && !literal_looks_learned(literal))
            return node_input(node, 1 - i);
    }
    return NULL;
}

// x*a + b is (x - mean)*a with its constants folded, as in a frozen batch norm.
static bool removes_mean(const Layers *layers, const Node *node) {
    const Value *shifted = per_channel_operand(node, "Add");
    if (!shifted || (shifted->producer && op_class(shifted->producer) == CLASS_ALLOW)) // a bias
        return false;
    return !is_estimate(layers, shifted) || per_channel_operand(shifted->producer, "Mul");
}

static bool has_matching_terms(const Layers *layers, const Node *node) {
    if (node->input_count != 2 || !subtracts(node))
        return removes_mean(layers, node);
    bool has_constant =
        value_literal_behind(node_input(node, 0)) || value_literal_behind(node_input(node, 1));
    if (!is_estimate(layers, node->outputs[0]) && !has_constant)
        return true;
    return has_constant && !ends_in_softmax(node);
}

void protect_differences(Plan *plan, Layers *layers) {
    Arena *scratch = scratch_arena();
    Walk walk = walk_new(scratch, plan, layers);
    FOR_ALL_NODES(node, plan->model->graph) {
        const Slot *slot = node_output(node, 0) ? plan->definitions[node->outputs[0]->id] : NULL;
        // A spelled-out norm may take a layer's rounded result, as the operator for it does.
        if (!slot || (slot->cause == CAUSE_NORMALIZATION &&
                      (is_estimate(layers, node->outputs[0]) || !subtracts(node))))
            continue;
        if (node_is(node, "Log"))
            protect_with_sources(&walk, node, CAUSE_LOGARITHM, node_detail(plan, node));
        else if (has_matching_terms(layers, node))
            protect_with_sources(&walk, node, CAUSE_CANCELLATION, node_detail(plan, node));
        if (subtracts(node))
            protect_if_related(&walk, node);
    }
    arena_free(scratch);
}
