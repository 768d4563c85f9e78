// The operators that act differently in training.
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/fused/fused.h"
#include "passes/autodiff/steps.h"

enum { DROPOUT_MODE = 2, BATCH_NORM_MEAN = 3 };

static bool is_dropout_switch(const Value *input) {
    FOR_USES(use, input)
        if (!node_is(use->node, "Dropout") || use_index(use) != DROPOUT_MODE)
            return false;
    return input->uses;
}

// An input that only switches dropout is on for a step. Any other default stands.
static void settle_inputs(const TrainingDraft *draft) {
    Graph *graph = draft->model->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.items[i].value;
        if (is_dropout_switch(input)) {
            const Literal *on = literal_new(draft->arena, DTYPE_BOOL, 0, NULL, &(uint8_t){true});
            if (input->initializer)
                input->initializer = on;
            else
                graph_add_initializer(graph, input, on);
        }
        input->is_input = !input->initializer;
    }
    graph_prune_inputs(graph);
}

bool is_dropout_off(const Node *dropout) {
    const Value *mode = node_input(dropout, DROPOUT_MODE);
    const Literal *literal = mode && !mode->is_input ? value_literal_behind(mode) : NULL;
    uint8_t is_on = mode != NULL;
    if (literal && literal->dtype == DTYPE_BOOL && literal->count == 1)
        literal_read(literal, 0, 1, &is_on);
    return !is_on;
}

void set_random_modes(TrainingDraft *draft) {
    settle_inputs(draft);
    FOR_ALL_NODES(node, draft->model->graph) {
        if (op_has(node, OP_RANDOM))
            attr_remove(node, "seed"); // which would draw the same numbers in every step
        if (node_is(node, "Dropout") && (!draft->is_step || is_dropout_off(node)))
            node_truncate_inputs(node, 1);
    }
}

// Its index among the statistics, or their count.
static size_t statistic_at(const TrainingDraft *draft, const Node *node, size_t input) {
    const Value *value = behind_copies(node_input(node, input));
    size_t i = 0;
    while (i < draft->training->statistics.count && draft->statistics[i] != value)
        i++;
    return i;
}

// A statistic that several nodes share passes from one to the next.
static void use_batch_statistics(TrainingDraft *draft, Node *node, const size_t *statistics) {
    make_channel_norm(node);
    attr_set_int(node, "training_mode", 1);
    for (size_t k = 0; k < 2; k++) {
        Value **latest = &draft->new_statistics[statistics[k]];
        node_set_input(node, BATCH_NORM_MEAN + k, *latest);
        *latest = value_derived(node->graph, *latest, "updated", tensor_type(DTYPE_F32));
        node_set_output(node, 1 + k, *latest);
    }
}

void set_batch_norm_modes(TrainingDraft *draft) {
    size_t count = draft->training->statistics.count;
    draft->new_statistics = arena_copy(draft->arena, draft->statistics, count, sizeof(Value *));
    FOR_NODES(node, draft->model->graph) {
        if (!node_is(node, "BatchNormalization"))
            continue;
        size_t statistics[2];
        for (size_t k = 0; k < 2; k++) {
            statistics[k] = statistic_at(draft, node, BATCH_NORM_MEAN + k);
            if (node_output(node, 1 + k)) { // it was exported in training mode
                value_replace_uses(node->outputs[1 + k], node_input(node, BATCH_NORM_MEAN + k));
                node_set_output(node, 1 + k, NULL);
            }
        }
        attr_remove(node, "training_mode");
        if (draft->is_step && statistics[0] < count && statistics[1] < count)
            use_batch_statistics(draft, node, statistics);
    }
}
