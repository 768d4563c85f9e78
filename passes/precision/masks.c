// onnxruntime's optimisers find an attention only if no Cast lies between its mask's input and its
// softmax. But exporters fill masks with fp32's lowest number, which half cannot hold. Where a
// graph shows that a fill does nothing but hide scores, a smaller one does the same.
#include <math.h>

#include "ops/constant.h"
#include "passes/precision/steps.h"
#include "passes/precision/target.h"

// The first BERT's, and the mildest in use.
static const float MILDEST_FILL = -10000;

// So many of them and a score still add up to a finite number.
enum { MOST_FILLS = 2 };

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

static bool makes_indicator(const Node *node) {
    bool is_complement = node_is(node, "Sub") && scalar_behind(node_input(node, 0)) == 1;
    bool is_product = node_is(node, "Mul") && !value_literal_behind(node_input(node, 0)) &&
                      !value_literal_behind(node_input(node, 1));
    return is_complement || is_product || node_is(node, "Cast") || node_is(node, "Not") ||
           (op_has(node, OP_MOVES) && op_class(node) == CLASS_FOLLOW && !node->def->channels);
}

static bool reads_indicators(const bool *indicators, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (input && dtype_in(input->type.dtype, FLOATS) && !indicators[input->id])
            return false;
    }
    return true;
}

// By value id: the floats that are taken for zeros and ones, as onnxruntime's optimiser takes them.
// They are fed, or converted from integers, and then only moved, multiplied or taken from 1.
static const bool *find_indicators(Arena *arena, const Model *model) {
    bool *indicators = NEW_ARRAY(arena, bool, model->value_count);
    FOR_GRAPHS(graph, model->graph) {
        GraphValues values = graph_values(arena, graph);
        for (size_t i = 0; i < values.count; i++) {
            const Value *value = values.items[i];
            float scalar = scalar_behind(value);
            indicators[value->id] =
                scalar == 0 || scalar == 1 || (value->is_input && !graph->owner);
        }
    }
    FOR_ALL_NODES(node, model->graph)
        if (node_output(node, 0) && makes_indicator(node) && reads_indicators(indicators, node))
            indicators[node->outputs[0]->id] = true;
    return indicators;
}

// Whether a fill at this input is one in the result too, whatever its exact size. Without
// indicators, no product is.
static bool carries_fill(const bool *indicators, const Use *use) {
    const Node *node = use->node;
    if (node->output_count != 1 || !is_fp32(node->outputs[0]) || op_class(node) != CLASS_FOLLOW)
        return false;
    if (node_is(node, "Mul"))
        return indicators && indicators[node_input(node, use_index(use) == 0)->id];
    return op_has(node, OP_MOVES | OP_CONVERTS) || node_is(node, "Add") || node_is(node, "Max") ||
           node_is(node, "Min") || node_is(node, "Clip");
}

static bool goes_to_softmax(const bool *indicators, const bool *known, const Value *value) {
    FOR_USES(use, value)
        if (!op_has(use->node, OP_SHAPE_ONLY) && !is_softmax_input(use) &&
            !(carries_fill(indicators, use) && known[use->node->outputs[0]->id]))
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

static Nodes fp32_nodes(Arena *arena, const Model *model) {
    Nodes nodes = {0};
    FOR_ALL_NODES(node, model->graph)
        if (is_fp32(node_output(node, 0)))
            PUSH(arena, nodes, node);
    return nodes;
}

static uint8_t fills_in_result(const bool *indicators, const uint8_t *fills, const Node *node) {
    int count = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        int own = input && carries_fill(indicators, &node->inputs[i]) ? fills[input->id] : 0;
        count = node_is(node, "Add") ? count + own : MAX(count, own);
    }
    return (uint8_t)MIN(count, UINT8_MAX);
}

const uint8_t *find_masks(Arena *arena, const Model *model) {
    Arena *scratch = scratch_arena();
    const bool *indicators = find_indicators(scratch, model);
    bool *for_softmax = NEW_ARRAY(scratch, bool, model->value_count);
    uint8_t *fills = NEW_ARRAY(arena, uint8_t, model->value_count);
    Nodes nodes = fp32_nodes(scratch, model);
    for (size_t i = nodes.count; i-- > 0;)
        for_softmax[nodes.items[i]->outputs[0]->id] =
            goes_to_softmax(indicators, for_softmax, nodes.items[i]->outputs[0]);
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++) {
            const Value *value = graph->initializers.items[i];
            fills[value->id] = goes_to_softmax(indicators, for_softmax, value) && holds_fill(value);
        }
    for (size_t i = 0; i < nodes.count; i++) {
        const Value *result = nodes.items[i]->outputs[0];
        fills[result->id] = for_softmax[result->id] && holds_fill(result)
                                ? 1
                                : fills_in_result(indicators, fills, nodes.items[i]);
    }
    arena_free(scratch);
    return fills;
}

// ONNX's own Attention gives zeros where a fill has become infinite, and the others give NaN.
static bool would_make_nan(const Plan *plan, const Use *use) {
    const Node *node = use->node;
    return is_softmax_input(use) &&
           (node->def->expand || plan->policy.target == TARGET_ONNXRUNTIME);
}

static bool may_hide_scores(const Plan *plan, const bool *known, const Value *value) {
    FOR_USES(use, value)
        if (would_make_nan(plan, use) ||
            (carries_fill(NULL, use) && known[use->node->outputs[0]->id]))
            return true;
    return false;
}

const bool *find_fed_masks(Arena *arena, const Plan *plan) {
    const Graph *graph = plan->model->graph;
    bool *hides = NEW_ARRAY(arena, bool, plan->model->value_count);
    Nodes nodes = fp32_nodes(arena, plan->model);
    for (size_t i = nodes.count; i-- > 0;)
        hides[nodes.items[i]->outputs[0]->id] =
            may_hide_scores(plan, hides, nodes.items[i]->outputs[0]);
    bool *is_fed = NEW_ARRAY(arena, bool, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        const Slot *slot = plan->definitions[input->id];
        is_fed[i] = slot && slot->kind == SLOT_INPUT && !slot->is_half &&
                    may_hide_scores(plan, hides, input);
    }
    return is_fed;
}

const Literal *with_narrow_fill(Arena *arena, const Literal *literal, DType half) {
    float *elements = arena_buffer(arena, (size_t)literal->count, sizeof *elements);
    literal_read_floats(literal, 0, literal->count, elements);
    for (int64_t i = 0; i < literal->count; i++)
        if (isfinite(elements[i]) && elements[i] < fill_for(half))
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
        if (!makes_mask(plan, slot) || slot->cause || slot->is_forced)
            continue;
        bool fits = plan->masks[slot->node->outputs[0]->id] <= MOST_FILLS;
        slot_decide(slot, fits, fits ? CAUSE_TARGET : CAUSE_MASK, NULL);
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
    if (!plan->masks)
        return;
    Arena *scratch = scratch_arena();
    const bool *indicators = find_indicators(scratch, plan->model);
    bool *is_source = NEW_ARRAY(scratch, bool, plan->model->value_count);
    for (size_t i = plan->order.count; i-- > 0;) {
        const PlannedNode *planned = plan->order.items[i];
        const Node *node = planned->node;
        if (node->output_count != 1 || !node->outputs[0] || !makes_indicator(node) ||
            !indicators[node->outputs[0]->id] ||
            !only_shapes_masks(plan, is_source, node->outputs[0]))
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
