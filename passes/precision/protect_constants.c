// Keeps in fp32 the nodes that meet a constant which half cannot hold. Hazards flow forward from
// each constant for as long as its elements are only moved. One that overflows goes on, as a
// mask, through the follow nodes that compute with it.
#include "ops/constant.h"
#include "ops/quantize/groups.h"
#include "passes/precision/hazard.h"
#include "passes/precision/measured.h"
#include "passes/precision/steps.h"
#include "passes/precision/target.h"

enum { HAZARD_MASK = 1 << 7 };

typedef struct {
    Plan *plan;
    Arena *arena;
    Hazards *hazards;     // by value id
    const char **sources; // by value id: the constant to blame
    VEC(const Value *) pending;
} Flow;

static void reach(Flow *flow, const Value *value, Hazards hazards, const char *source) {
    if (!value || !(hazards & ~flow->hazards[value->id]))
        return;
    flow->hazards[value->id] |= hazards;
    flow->sources[value->id] = source;
    PUSH(flow->arena, flow->pending, value);
}

// An elementwise sum has a bias only where a matrix product or a convolution is the other term.
static bool is_bias(const Use *use, Hazards hazards) {
    const Node *node = use->node;
    if (!node->def || !input_in(use_index(use), node->def->bias_inputs))
        return false;
    if (!op_has(node, OP_ELEMENTWISE))
        return true;
    const Node *other = node_input(node, use_index(use) == 0)->producer;
    return other && op_class(other) == CLASS_ALLOW &&
           !(hazards & (HAZARD_LOSSY_SCALAR | HAZARD_NEAR_ONE));
}

static Cause danger_to(const Plan *plan, const Node *node, const Use *use, Hazards hazards) {
    if (hazards & HAZARD_OVERFLOW)
        return CAUSE_OVERFLOW;
    bool takes_mask = target_allows(plan, node) ||
                      (node->def && input_in(use_index(use), node->def->mask_inputs));
    if ((hazards & HAZARD_MASK) && (op_class(node) == CLASS_FOLLOW || takes_mask))
        return CAUSE_MASK;
    if (is_bias(use, hazards))
        return CAUSE_NONE;
    bool divides = node->def && input_in(use_index(use), node->def->divisor_inputs);
    if (hazards & (HAZARD_LOSSY | HAZARD_LOSSY_SCALAR | (divides ? HAZARD_SUBNORMAL : 0)))
        return CAUSE_UNDERFLOW;
    return hazards & HAZARD_NEAR_ONE ? CAUSE_NEAR_ONE : CAUSE_NONE;
}

static Hazards as_mask(Hazards hazards) {
    return hazards & (HAZARD_OVERFLOW | HAZARD_MASK) ? HAZARD_MASK : 0;
}

// Whether a condition tests for infinities or NaN, by itself or together with another.
static bool tests_finiteness(const Value *condition, int depth) {
    const Node *node = condition ? condition->producer : NULL;
    if (!node || condition->type.dtype != DTYPE_BOOL)
        return false;
    return node_is(node, "IsInf") || node_is(node, "IsNaN") ||
           (depth > 0 && (tests_finiteness(node_input(node, 0), depth - 1) ||
                          tests_finiteness(node_input(node, 1), depth - 1)));
}

static Hazards passed_on(const Use *use, const Slot *slot, Hazards hazards) {
    const Node *node = use->node;
    if (op_has(node, OP_REARRANGES | OP_CONVERTS) && use_index(use) == 0)
        return hazards;
    if (is_dequantizer(node)) // its result is of the size of its scales
        return op_class(node) == CLASS_FOLLOW && use_index(use) == 1 ? hazards : 0;
    if (!slot || slot->values.count == 0)
        return 0;
    // The largest float that nan_to_num puts in place of an infinity is in no healthy result.
    if (op_has(node, OP_MOVES) && tests_finiteness(node_input(node, 0), 2))
        return as_mask(hazards);
    if (op_has(node, OP_MOVES))
        return slot->uses.count == 1 ? hazards : hazards & (HAZARD_OVERFLOW | HAZARD_MASK);
    return op_class(node) == CLASS_FOLLOW && !op_has(node, OP_SATURATES) ? as_mask(hazards) : 0;
}

static void visit_use(Flow *flow, const Use *use) {
    const Node *node = use->node;
    Hazards hazards = flow->hazards[use->value->id];
    const char *source = flow->sources[use->value->id];
    Slot *slot = plan_use_slot(flow->plan, use);
    bool reads_type_only = op_has(node, OP_CONVERTS) && use_index(use) > 0;
    if (op_has(node, OP_SHAPE_ONLY) || reads_type_only || (slot && slot->kind != SLOT_NODE))
        return;
    Cause cause = danger_to(flow->plan, slot ? slot->node : node, use, hazards);
    if (slot && cause)
        protect_slot(slot, cause, source);
    if (slot && slot->is_channel) {
        // A tensor is likely a first state, which the body replaces. A scalar may be an epsilon.
        Hazards carried = as_mask(hazards) | (hazards & (HAZARD_LOSSY_SCALAR | HAZARD_NEAR_ONE));
        for (size_t i = 0; i < slot->values.count; i++)
            reach(flow, slot->values.items[i], carried, source);
        return;
    }
    if (op_has(node, OP_CONVERTS) && cause)
        protect_node(flow->plan, node, cause, source);
    for (size_t i = 0; i < node->output_count; i++)
        reach(flow, node->outputs[i], passed_on(use, slot, hazards), source);
}

// Before opset 11, bounds and padding values were attributes; a fill value still is.
static void visit_attributes(Flow *flow, const Node *node) {
    DType half = flow->plan->policy.half;
    const Value *output = node_output(node, 0);
    for (size_t i = 0; output && i < node->attributes.count; i++) {
        const Attribute *attribute = &node->attributes.items[i];
        Hazards hazards = 0;
        if (attribute->kind == ATTR_FLOAT && attribute->count)
            hazards = scalar_hazards(attribute->floats[0], half) & ~HAZARD_NEAR_ONE;
        else if (attribute->kind == ATTR_TENSOR && node->def->result.is_tensor &&
                 dtype_in(attribute->tensors[0]->dtype, RUNNABLE))
            hazards = literal_hazards(attribute->tensors[0], half);
        if (!(hazards & ~HAZARD_SUBNORMAL))
            continue;
        const char *source = arena_format(flow->plan->arena, "attribute '%s' of '%s'",
                                          attribute->name, node_label(node));
        Cause cause = hazards & HAZARD_OVERFLOW   ? CAUSE_OVERFLOW
                      : hazards & HAZARD_NEAR_ONE ? CAUSE_NEAR_ONE
                                                  : CAUSE_UNDERFLOW;
        protect_node(flow->plan, node, cause, source);
        reach(flow, output, attribute->kind == ATTR_TENSOR ? hazards : as_mask(hazards), source);
    }
}

static void visit_dequantizer(Flow *flow, const Node *node) {
    const Value *scales = node_input(node, 1);
    if (dequantized_bound(node) > half_limits(flow->plan->policy.half).largest)
        reach(flow, scales, HAZARD_OVERFLOW, arena_format(flow->plan->arena, "'%s'", scales->name));
}

// The elements that a constant stores, which for a sparse one are those that are not zero.
static const Literal *stored_elements(const Value *value) {
    const Literal *literal = value ? value_literal(value) : NULL;
    return literal && literal->sparse_values ? literal->sparse_values : literal;
}

// A constant of another type matters only if it is cast to fp32, which large ones rarely are.
static bool is_worth_measuring(const Value *value, const Literal *literal) {
    if (!literal || !value->uses || !dtype_in(literal->dtype, RUNNABLE & ~ONLY(DTYPE_BOOL)))
        return false;
    if (literal->dtype == DTYPE_F32 || literal->count < LARGE_CONSTANT)
        return true;
    FOR_USES(use, value)
        if (op_has(use->node, OP_CONVERTS))
            return true;
    return false;
}

typedef VEC(const Value *) Values;

static uint64_t collect_constant(Arena *arena, Values *constants, const Value *value) {
    const Literal *literal = stored_elements(value);
    if (!is_worth_measuring(value, literal))
        return 0;
    PUSH(arena, *constants, value);
    return literal_size(literal);
}

static void measure_constants(Flow *flow, Progress *progress) {
    Values constants = {0};
    uint64_t total = 0;
    FOR_GRAPHS(graph, flow->plan->model->graph) {
        for (size_t i = 0; i < graph->initializers.count; i++)
            total += collect_constant(flow->arena, &constants, graph->initializers.items[i]);
        FOR_NODES(node, graph)
            total += collect_constant(flow->arena, &constants, node_output(node, 0));
    }
    progress_begin(progress, "measuring weights", total);
    for (size_t i = 0; i < constants.count; i++) {
        const Value *value = constants.items[i];
        const Literal *literal = stored_elements(value);
        Hazards hazards =
            is_mask(flow->plan, value) ? 0 : literal_hazards(literal, flow->plan->policy.half);
        if (hazards)
            reach(flow, value, hazards, arena_format(flow->plan->arena, "'%s'", value->name));
        Slot *slot = flow->plan->definitions[value->id];
        if (slot && slot->is_half && (hazards & HAZARD_OVERFLOW))
            slot->overridden = CAUSE_OVERFLOW;
        progress_advance(progress, literal_size(literal));
    }
}

void protect_from_constants(Plan *plan, Progress *progress) {
    Arena *scratch = scratch_arena();
    uint32_t values = plan->model->value_count;
    Flow flow = {plan, scratch, NEW_ARRAY(scratch, Hazards, values),
                 NEW_ARRAY(scratch, const char *, values)};
    measure_constants(&flow, progress);
    const bool *is_fed_mask = find_fed_masks(scratch, plan);
    for (size_t i = 0; i < plan->model->graph->inputs.count; i++) {
        const Value *input = plan->model->graph->inputs.items[i].value;
        if (is_fed_mask[i])
            reach(&flow, input, HAZARD_MASK,
                  arena_format(plan->arena, "the input '%s'", input->name));
    }
    for (size_t i = 0; i < plan->order.count; i++) {
        const Node *node = plan->order.items[i]->node;
        if (!plan->order.items[i]->slots.count || op_class(node) != CLASS_FOLLOW)
            continue;
        if (is_dequantizer(node))
            visit_dequantizer(&flow, node);
        else if (!node_is(node, "ConstantOfShape") || !is_mask(plan, node->outputs[0]))
            visit_attributes(&flow, node);
    }
    for (size_t next = 0; next < flow.pending.count; next++)
        FOR_USES(use, flow.pending.items[next])
            visit_use(&flow, use);
    arena_free(scratch);
}
