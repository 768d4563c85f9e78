// The page's rows: for each node, its precision and reason, and its result's range and error.
#include <math.h>

#include "passes/precision/rescale.h"
#include "report/page.h"

static json_t *put_row(json_t *rows, const char *name, const char *op_type, DType precision) {
    json_t *row = put_object(rows, NULL);
    put_text(row, "name", name);
    put_text(row, "op", op_type);
    put_text(row, "precision", precision ? dtype_name(precision) : "");
    return row;
}

static void put_reason(json_t *row, const PlannedNode *planned) {
    const Slot *slot = planned && planned->slots.count ? planned->slots.items[0] : NULL;
    if (!slot)
        return;
    put_text(row, "reason", cause_text(slot->cause));
    if (is_rescaled(planned))
        put_text(row, "detail", "rescaled by a power of two");
    else if (slot->detail)
        put_text(row, "detail", slot->detail);
}

void page_put_plan(json_t *data, const Plan *plan) {
    json_t *rows = put_array(data, "nodes");
    for (size_t i = 0; i < plan->order.count; i++) {
        const Node *node = plan->order.items[i]->node;
        const char *name = *node->name ? node->name : plan->order.items[i]->output;
        if (!node_is(node, "Constant"))
            put_reason(put_row(rows, name, node->op_type, node_precision(node)),
                       plan->order.items[i]);
    }
}

// A digit for each power of two, from the smallest's on: 0 for no element, and up to 9 for the
// most.
static const char *histogram_text(Arena *arena, const Range *range, int first, int last) {
    uint64_t most = 1;
    for (int exponent = first; exponent <= last; exponent++)
        most = MAX(most, range->exponents[exponent]);
    Text text = text_new(arena);
    for (int exponent = first; exponent <= last; exponent++)
        text_add(&text, "%.0f", ceil(9 * sqrt((double)range->exponents[exponent] / (double)most)));
    return text.chars;
}

static int exponent_of(float number) {
    return MAX(ilogbf(number) + EXPONENT_BIAS, 0);
}

static void put_range(Arena *arena, json_t *row, const Range *range) {
    if (!range || range->largest == 0)
        return;
    int first = exponent_of(range->smallest);
    put_real(row, "smallest", range->smallest);
    put_real(row, "largest", range->largest);
    put_integer(row, "exponent", first - EXPONENT_BIAS);
    put_text(row, "histogram", histogram_text(arena, range, first, exponent_of(range->largest)));
}

static void put_measures(Arena *arena, json_t *row, const Comparison *comparison,
                         const Value *value) {
    const TensorTrace *trace = &comparison->trace.tensors[value->id];
    const Value *original = comparison->trace.matching.values[value->id];
    put_text(row, "tensor", original ? original->name : value->name);
    put_range(arena, row, original ? comparison->set->ranges->of[original->id] : NULL);
    if (trace->has_reference) {
        put_real(row, "error", difference_error(&trace->total));
        put_real(row, "made", difference_error(&trace->made));
    }
    if (trace->overflowed)
        put_integer(row, "overflowed", trace->overflowed);
    if (trace->flushed)
        put_integer(row, "flushed", trace->flushed);
}

static const char *key_of(Arena *arena, const Node *node) {
    return arena_format(arena, "%s\n%s", node_label(node), node->op_type);
}

// Each planned node under its key, and those that share one in their order.
typedef struct {
    VEC(const PlannedNode *) nodes;
    size_t next;
} Namesakes;

static Map index_plan(Arena *arena, const Plan *plan) {
    Map index = {0};
    for (size_t i = 0; plan && i < plan->order.count; i++) {
        const char *key = key_of(arena, plan->order.items[i]->node);
        if (!map_get(&index, key))
            map_put(arena, &index, key, NEW(arena, Namesakes));
        Namesakes *namesakes = map_get(&index, key);
        PUSH(arena, namesakes->nodes, plan->order.items[i]);
    }
    return index;
}

static const PlannedNode *take_planned(Arena *arena, const Map *index, const Node *node) {
    Namesakes *namesakes = map_get(index, key_of(arena, node));
    bool has_more = namesakes && namesakes->next < namesakes->nodes.count;
    return has_more ? namesakes->nodes.items[namesakes->next++] : NULL;
}

// A converter's casts would double the rows, so they show only where they do harm.
static bool deserves_row(const Trace *trace, const Node *node) {
    if (!*node->name || node_is(node, "Constant") || !node_output(node, 0))
        return false;
    return trace->matching.nodes[node->id] || !op_has(node, OP_CONVERTS) ||
           trace->tensors[node->outputs[0]->id].overflowed;
}

void page_put_comparison(Arena *arena, json_t *data, const Comparison *comparison,
                         const Plan *plan) {
    const Trace *trace = &comparison->trace;
    const Graph *graph = trace->mixed->graph;
    Map index = index_plan(arena, plan);
    json_t *rows = put_array(data, "nodes");
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (dtype_in(input->type.dtype, FLOATS))
            put_measures(arena, put_row(rows, input->name, "input", input->type.dtype), comparison,
                         input);
    }
    FOR_ALL_NODES(node, graph) {
        if (!deserves_row(trace, node))
            continue;
        const Node *matched = trace->matching.nodes[node->id];
        json_t *row = put_row(rows, node_label(matched ? matched : node), node->op_type,
                              node_precision(node));
        put_reason(row, take_planned(arena, &index, node));
        put_measures(arena, row, comparison, node->outputs[0]);
    }
}
