// Makes a decoder start each row from nothing, so that its caches need no data.
//
// Needs: a typed model at the newest opset.
// Leaves: no input for a cache or another state, no branch on whether there is a past, and no
// Concat with an empty cache. The model's outputs stay.
#include <inttypes.h>

#include "ir/clone.h"
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "passes/autodiff/steps.h"

// ---- A merged decoder

static bool is_switched_by(const Node *node, const Value *cache_switch) {
    return node_is(node, "If") && before_rearranging(node_input(node, 0)) == cache_switch;
}

static void take_else_branch(Node *node) {
    Graph *graph = node->graph;
    const Graph *branch = attr_graph(node, "else_branch");
    Arena *scratch = scratch_arena();
    Cloner cloner = {NEW_ARRAY(scratch, Value *, graph->model->value_count)};
    for (size_t i = 0; i < branch->initializers.count; i++) {
        const Value *constant = branch->initializers.items[i];
        cloner.copies[constant->id] = value_new(graph, constant->name);
        graph_add_initializer(graph, cloner.copies[constant->id], constant->initializer);
    }
    Node *last = clone_nodes(&cloner, branch, graph, node);
    for (Node *copy = node->next; copy != last->next; copy = node_after(copy, graph))
        copy->provenance = copy->provenance.source->provenance;
    for (size_t k = 0; k < node->output_count; k++) {
        Value *result = node_input(branch->results, k);
        if (!node->outputs[k])
            continue;
        last = op_node_new(graph, last, "Identity", 1, 1);
        last->provenance = node->provenance;
        node_set_input(last, 0, cloner.copies[result->id] ? cloner.copies[result->id] : result);
        node_set_output(last, 0, node->outputs[k]);
    }
    node_remove(node);
    arena_free(scratch);
}

static void switch_cache_off(Graph *graph) {
    const Declaration *input = find_cache_switch(graph);
    if (!input)
        return;
    FOR_NODES(node, graph)
        if (is_switched_by(node, input->value))
            take_else_branch(node);
    const Literal *off =
        literal_new(graph->model->arena, DTYPE_BOOL, input->rank != 0, &(int64_t){1}, &(bool){0});
    input->value->is_input = false;
    if (input->value->initializer)
        input->value->initializer = off;
    else
        graph_add_initializer(graph, input->value, off);
}

// ---- The first values

static bool is_state(Arena *arena, const Declaration *input, const Map *outputs) {
    if (!input->value->is_input || input->value->initializer || input->rank <= 0 ||
        input->value->type.container != CONTAINER_TENSOR)
        return false;
    CacheAxis cache = cache_axis_of(input);
    if (cache.is_encoded) // it is data, unless only the other branch read it
        return !input->value->uses;
    return cache.axis >= 0 || find_present(arena, outputs, input->value->name);
}

// Zeros, for no tokens. The first free axis is the batch's.
static Value *first_value(Expansion *e, const Declaration *input, Value *rows) {
    CacheAxis cache = cache_axis_of(input);
    if (cache.appends && input->dims[cache.axis].size > 0)
        fail_as(STATUS_UNSUPPORTED,
                "input '%s' always holds %" PRId64 " earlier tokens, but --loss next-token needs "
                "an empty cache; export the model with a dynamic length, or without a cache",
                input->value->name, input->dims[cache.axis].size);
    Value **sizes = NEW_ARRAY(e->node->graph->model->arena, Value *, input->rank);
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t size = input->dims[axis].size;
        if (size >= 0 || axis == cache.axis) {
            sizes[axis] = PART_INTS(e, MAX(size, 0));
        } else if (rows) {
            sizes[axis] = rows;
            rows = NULL;
        } else if (cache.axis >= 0) { // an empty cache has no elements, whatever its other sizes
            sizes[axis] = PART_INTS(e, 1);
        } else {
            fail_as(STATUS_UNSUPPORTED,
                    "input '%s' is a state that starts as zeros, but the size of its axis %d is "
                    "not declared",
                    input->value->name, axis);
        }
    }
    Value *shape = add_part(e, op_find("", "Concat"), sizes, (size_t)input->rank);
    return PART(e, "Expand", part_scalar(e, input->value->type.dtype, 0),
                with_int(shape, "axis", 0));
}

// ---- What reads them

static bool picks_from_input_0(const Node *node) {
    return op_has(node, OP_REARRANGES | OP_CONVERTS) || node_is(node, "Gather") ||
           node_is(node, "Split") || node_is(node, "Slice");
}

static void skip_empty_caches(TrainingDraft *draft, bool *is_empty) {
    enum { PAST_KEY = 3, PAST_VALUE };
    FOR_NODES(node, draft->model->graph) {
        const Value *first = node_input(node, 0), *second = node_input(node, 1);
        if (node->def && same(node->op_type, "GroupQueryAttention")) {
            for (size_t i = PAST_KEY; i <= PAST_VALUE && i < node->input_count; i++)
                node_set_input(node, i, NULL);
            attr_set_int(node, "only_prompts", 1);
            draft->training->needs_right_padding = true;
        } else if (first && is_empty[first->id] && picks_from_input_0(node)) {
            for (size_t k = 0; k < node->output_count; k++)
                if (node->outputs[k])
                    is_empty[node->outputs[k]->id] = true;
        } else if (node_is(node, "Concat") && node->input_count == 2 && first && second &&
                   is_empty[first->id] && !is_empty[second->id]) {
            value_replace_uses(node->outputs[0], node_input(node, 1));
            node_remove(node);
        }
    }
}

static Value *first_data(const Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (input->value->is_input && !input->value->initializer &&
            (input->rank > 1 || input->rank < 0))
            return input->value;
    }
    fail("--loss next-token needs an input of the shape [batch, tokens], but the model has none");
}

// A mask of another name may mean the opposite, as PyTorch's key_padding_mask does.
static const Made *token_inputs(Arena *arena, const Graph *graph) {
    Made *made = NEW_ARRAY(arena, Made, graph->inputs.count + 1); // the labels come last
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        made[i] = made_as(input);
        if (made[i] == MADE_MASK && !mentions(input->value->name, "attention_mask"))
            made[i] = MADE_NOT;
    }
    choose_ids(graph, made);
    return made;
}

void empty_caches(TrainingDraft *draft) {
    Model *model = draft->model;
    Graph *graph = model->graph;
    Arena *scratch = scratch_arena();
    switch_cache_off(graph);
    Map outputs = graph_outputs_by_name(scratch, graph);
    VEC(const Declaration *) states = {0};
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (is_state(scratch, &graph->inputs.items[i], &outputs)) {
            PUSH(scratch, states, &graph->inputs.items[i]);
            graph->inputs.items[i].value->is_input = false;
        }
    Value *data = first_data(graph), **firsts = NEW_ARRAY(scratch, Value *, states.count);
    if (states.count) {
        Expansion *e = lasting_parts_for(graph->first);
        Value *rows = part_size(e, data, 0);
        for (size_t i = 0; i < states.count; i++)
            firsts[i] = first_value(e, states.items[i], rows);
        keep_parts(e);
    }
    bool *is_empty = NEW_ARRAY(scratch, bool, model->value_count);
    for (size_t i = 0; i < states.count; i++) {
        const Declaration *state = states.items[i];
        int axis = cache_axis_of(state).axis;
        is_empty[firsts[i]->id] = axis >= 0 && state->dims[axis].size <= 0;
        value_replace_uses(state->value, firsts[i]);
    }
    graph_prune_inputs(graph);
    skip_empty_caches(draft, is_empty);
    draft->training->token_inputs = token_inputs(draft->arena, graph);
    arena_free(scratch);
}
