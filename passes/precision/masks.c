// onnxruntime's optimisers find an attention only if no Cast lies between its mask's input and its
// softmax. But exporters fill masks with fp32's lowest number, which half cannot hold. Where a
// graph shows that a fill does nothing but hide scores, a smaller one does the same.
#include <math.h>

#include "ops/constant.h"
#include "passes/precision/measured.h"
#include "passes/precision/steps.h"
#include "passes/precision/target.h"

// The first BERT's, and the mildest in use.
static const float MILDEST_FILL = -10000;

// In fp16, two of them and a score still add up to a finite number.
float fill_for(DType half) {
    return half == DTYPE_BF16 ? -0x1p126F : -30000;
}

static bool is_fp32(const Value *value) {
    return value && value->type.dtype == DTYPE_F32 && value->type.container == CONTAINER_TENSOR;
}

static bool is_softmax_input(const Use *use) {
    const Node *node = use->node;
    return node_is(node, "Softmax") ||
           (node->def && input_in(use_index(use), node->def->mask_inputs));
}

// Whether the value holds nothing but what was converted from integers or fed as it is, as zeros
// and ones are: any larger number would overflow the fill even in fp32.
static bool makes_indicator(const Node *node) {
    bool is_complement = node_is(node, "Sub") && scalar_behind(node_input(node, 0)) == 1;
    bool is_product = node_is(node, "Mul") && !value_literal_behind(node_input(node, 0)) &&
                      !value_literal_behind(node_input(node, 1));
    return is_complement || is_product || node_is(node, "Cast") || node_is(node, "Not") ||
           (op_has(node, OP_MOVES) && op_class(node) == CLASS_FOLLOW && !node->def->channels);
}

static bool is_indicator(const Value *value, int depth) {
    const Node *node = value->producer;
    if (!dtype_in(value->type.dtype, FLOATS) || (value->is_input && !value->graph->owner))
        return true;
    float scalar = scalar_behind(value);
    if (scalar == 0 || scalar == 1)
        return true;
    bool is_so = node && depth > 0 && makes_indicator(node);
    for (size_t i = 0; is_so && i < node->input_count; i++)
        is_so = !node_input(node, i) || is_indicator(node_input(node, i), depth - 1);
    return is_so;
}

// Whether a fill at this input is one in the result too, whatever its exact size.
static bool carries_fill(const Use *use) {
    enum { DEEPEST = 10 };
    const Node *node = use->node;
    if (node->output_count != 1 || !is_fp32(node->outputs[0]) || op_class(node) != CLASS_FOLLOW)
        return false;
    if (node_is(node, "Mul"))
        return is_indicator(node_input(node, use_index(use) == 0), DEEPEST);
    return op_has(node, OP_MOVES | OP_CONVERTS) || node_is(node, "Add") || node_is(node, "Max") ||
           node_is(node, "Min") || node_is(node, "Clip");
}

static bool goes_to_softmax(const bool *known, const Value *value) {
    FOR_USES(use, value)
        if (!op_has(use->node, OP_SHAPE_ONLY) && !is_softmax_input(use) &&
            !(carries_fill(use) && known[use->node->outputs[0]->id]))
            return false;
    return value->uses;
}

static bool holds_fill(const Value *value) {
    const Literal *literal = value->is_input ? NULL : stored_literal(value);
    if (!literal || literal->sparse_values || literal->dtype != DTYPE_F32)
        return false;
    Arena *scratch = scratch_arena();
    const float *elements = literal_elements(scratch, literal);
    bool has_fill = false, has_other = false;
    for (int64_t i = 0; i < literal->count; i++) {
        has_fill |= elements[i] <= MILDEST_FILL;
        has_other |= elements[i] >= -MILDEST_FILL;
    }
    arena_free(scratch);
    return has_fill && !has_other;
}

typedef VEC(const Node *) Nodes;

const bool *find_masks(Arena *arena, const Model *model) {
    Arena *scratch = scratch_arena();
    bool *for_softmax = NEW_ARRAY(scratch, bool, model->value_count);
    bool *masks = NEW_ARRAY(arena, bool, model->value_count);
    Nodes nodes = {0};
    FOR_ALL_NODES(node, model->graph)
        if (is_fp32(node_output(node, 0)))
            PUSH(scratch, nodes, node);
    for (size_t i = nodes.count; i-- > 0;)
        for_softmax[nodes.items[i]->outputs[0]->id] =
            goes_to_softmax(for_softmax, nodes.items[i]->outputs[0]);
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++) {
            const Value *value = graph->initializers.items[i];
            masks[value->id] = goes_to_softmax(for_softmax, value) && holds_fill(value);
        }
    for (size_t i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        const Value *result = node->outputs[0];
        for (size_t j = 0; j < node->input_count; j++)
            masks[result->id] |= node_input(node, j) && masks[node_input(node, j)->id] &&
                                 carries_fill(&node->inputs[j]);
        masks[result->id] |= for_softmax[result->id] && holds_fill(result);
    }
    arena_free(scratch);
    return masks;
}

const Literal *with_narrow_fill(Arena *arena, const Literal *literal, DType half) {
    float *elements = arena_buffer(arena, (size_t)literal->count, sizeof *elements);
    literal_read_floats(literal, 0, literal->count, elements);
    for (int64_t i = 0; i < literal->count; i++)
        if (isfinite(elements[i]) && elements[i] < -half_limits(half).largest)
            elements[i] = fill_for(half);
    Literal *narrow = literal_without_data(arena, DTYPE_F32, literal->rank, literal->dims);
    narrow->bytes = (Bytes){(const uint8_t *)elements, literal_size(narrow)};
    return narrow;
}

static bool makes_mask(const Plan *plan, const Slot *slot) {
    return slot->kind == SLOT_NODE && is_mask(plan, node_output(slot->node, 0));
}

void choose_masks(Plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (makes_mask(plan, slot) && !slot->cause && !slot->is_forced)
            slot_decide(slot, true, CAUSE_TARGET, NULL);
    }
}

static bool only_shapes_masks(const Plan *plan, const bool *is_source, const Value *value) {
    FOR_USES(use, value) {
        const Value *result = node_output(use->node, 0);
        bool selects = (node_is(use->node, "Mul") || node_is(use->node, "Where")) &&
                       is_mask(plan, result) && plan->definitions[result->id]->is_half;
        if (!op_has(use->node, OP_SHAPE_ONLY) && !selects && !(result && is_source[result->id]))
            return false;
    }
    return value->uses;
}

void choose_mask_sources(Plan *plan) {
    enum { DEEPEST = 10 };
    Arena *scratch = scratch_arena();
    bool *is_source = NEW_ARRAY(scratch, bool, plan->model->value_count);
    for (size_t i = plan->order.count; plan->masks && i-- > 0;) {
        const PlannedNode *planned = plan->order.items[i];
        const Node *node = planned->node;
        bool is_so = node->output_count == 1 && node->outputs[0] && makes_indicator(node) &&
                     !is_mask(plan, node->outputs[0]) &&
                     only_shapes_masks(plan, is_source, node->outputs[0]);
        for (size_t j = 0; is_so && j < node->input_count; j++)
            is_so = !node_input(node, j) || is_indicator(node_input(node, j), DEEPEST);
        if (!is_so)
            continue;
        is_source[node->outputs[0]->id] = true;
        for (size_t j = 0; j < planned->slots.count; j++)
            if (slot_can_be_half(planned->slots.items[j]) && !planned->slots.items[j]->is_forced)
                slot_decide(planned->slots.items[j], true, CAUSE_TARGET, NULL);
    }
    arena_free(scratch);
}

void reconcile_masks(Plan *plan) {
    for (size_t i = 0; plan->masks && i < plan->order.count; i++) {
        const Node *node = plan->order.items[i]->node;
        for (size_t j = 0; j < node->input_count && !op_has(node, OP_SHAPE_ONLY); j++) {
            const Value *input = node_input(node, j);
            const Slot *source = is_mask(plan, input) ? plan->definitions[input->id] : NULL;
            if (source && source->cause && !source->is_half)
                protect_node(plan, node, CAUSE_MASK,
                             arena_format(plan->arena, "'%s'", input->name));
        }
    }
}
