#include "measure/ties.h"

#include "measure/difference.h"
#include "measure/noise.h"
#include "ops/quantize/groups.h"

// Later decisions go unrecorded, and so are each run's own. Quantisers decide on every layer's
// input.
enum { MOST_BYTES = 64 << 20, MOST_FOR_QUANTIZERS = 1 << 30 };

// One run of one node.
typedef struct {
    Tensor operand;
    Tensor *results;
} Decision;

typedef struct {
    size_t operand; // the input that the node decides on
    VEC(Decision) runs;
} History;

struct Decisions {
    Arena *arena;
    const Model *source;
    History **histories; // by the source's node id; null for a node that decides nothing
    size_t bytes, most_bytes;
};

// Null for a node that some pass added.
static const Node *source_of(const Decisions *decisions, const Node *node) {
    const OpDef *def = node->def;
    while (node && node->graph->model != decisions->source)
        node = node->provenance.source;
    return node && node->def == def ? node : NULL;
}

static bool is_discrete(const Node *node) {
    if (op_has(node, OP_SHAPE_ONLY) || node_subgraph_after(node, NULL))
        return false;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && !dtype_in(node->outputs[i]->type.dtype, FLOATS))
            return true;
    return node->def->is_step;
}

Decisions *decisions_new(Arena *arena, const StrictModel *reference, DecisionKinds kinds) {
    Decisions *decisions = NEW(arena, Decisions);
    *decisions = (Decisions){
        arena, reference->source, NEW_ARRAY(arena, History *, reference->source->node_count),
        .most_bytes = kinds == ALL_DECISIONS ? MOST_BYTES : MOST_FOR_QUANTIZERS};
    Arena *scratch = scratch_arena();
    const bool *is_inexact = find_inexact_values(scratch, reference->prepared);
    FOR_ALL_NODES(node, reference->prepared->graph) {
        bool counts = kinds == ALL_DECISIONS ? is_discrete(node) : is_quantizer(node);
        const Node *source = counts ? source_of(decisions, node) : NULL;
        for (size_t i = 0; source && !decisions->histories[source->id] && i < node->input_count;
             i++)
            if (node_input(node, i) && is_inexact[node_input(node, i)->id] &&
                node_input(node, i)->type.container == CONTAINER_TENSOR)
                decisions->histories[source->id] =
                    arena_copy(arena, &(History){i}, 1, sizeof(History));
    }
    arena_free(scratch);
    return decisions;
}

static const History *history_of(const Decisions *decisions, const Node *source) {
    return source ? decisions->histories[source->id] : NULL;
}

static void record(void *context, const Node *node, const Tensor *tensors) {
    Decisions *decisions = context;
    const Node *source = is_discrete(node) ? source_of(decisions, node) : NULL;
    if (!history_of(decisions, source) || decisions->bytes > decisions->most_bytes)
        return;
    History *history = decisions->histories[source->id];
    const Tensor *operand = &tensors[node_input(node, history->operand)->id];
    Decision decision = {*tensors_copy(decisions->arena, operand, 1),
                         NEW_ARRAY(decisions->arena, Tensor, node->output_count)};
    decisions->bytes += tensor_size(operand) + sizeof(Tensor) * (1 + node->output_count);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            decision.results[i] =
                *tensors_copy(decisions->arena, &tensors[node->outputs[i]->id], 1);
    PUSH(decisions->arena, history->runs, decision);
}

Watcher decisions_recorder(Decisions *decisions) {
    return (Watcher){record, decisions};
}

typedef struct {
    const Decisions *decisions;
    double tolerance;
    Ties *ties;
    size_t *runs; // so far, by the source's node id
} Replay;

static void follow(const Replay *replay, const Node *source, const Tensor *own,
                   const Tensor *wanted) {
    bool fits = shape_equal(&own->shape, &wanted->shape);
    if (own->dtype != wanted->dtype ||
        (fits && (!tensor_size(own) || memcmp(own->data, wanted->data, tensor_size(own)) == 0)))
        return;
    if (!replay->ties->first_tipped)
        replay->ties->first_tipped = source;
    replay->ties->is_lost |= !fits;
    if (fits)
        memcpy(own->data, wanted->data, tensor_size(own));
}

static void replay_node(void *context, const Node *node, const Tensor *tensors) {
    const Replay *replay = context;
    const Node *source = is_discrete(node) ? source_of(replay->decisions, node) : NULL;
    const History *history = history_of(replay->decisions, source);
    if (!history || replay->runs[source->id] >= history->runs.count)
        return;
    const Decision *decision = &history->runs.items[replay->runs[source->id]++];
    Difference difference =
        tensor_difference(&tensors[node_input(node, history->operand)->id], &decision->operand);
    for (size_t i = 0; difference_error(&difference) <= replay->tolerance && i < node->output_count;
         i++) {
        const Value *result = node->outputs[i];
        // A TopK's values are as smooth as its operand.
        if (result && (node->def->is_step || !dtype_in(result->type.dtype, FLOATS)))
            follow(replay, source, &tensors[result->id], &decision->results[i]);
    }
}

Watcher ties_replay(Arena *arena, const Decisions *decisions, double tolerance, Ties *ties) {
    if (!decisions)
        return (Watcher){0};
    Replay replay = {decisions, tolerance, ties,
                     NEW_ARRAY(arena, size_t, decisions->source->node_count)};
    return (Watcher){replay_node, arena_copy(arena, &replay, 1, sizeof replay)};
}
