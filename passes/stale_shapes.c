// Needs: a typed model.
// Leaves: no declared shape that is known to be wrong, for which ONNX's checker would reject the
// model. Shapes go stale when someone edits a model's inputs, or a new opset corrects a shape rule.
// One stale shape discredits all of value_info, while an output loses only its wrong sizes.
//
// The shape rules know concrete sizes and the newest opset alone. So they run twice on a raised
// copy, with two sizes for the symbolic dims, and a size counts only if both runs agree on it.
#include "ir/clone.h"
#include "ops/constant.h"
#include "ops/evaluate.h"
#include "passes/passes.h"

enum { TRIALS = 2 };
static const int64_t TRIAL_SIZES[TRIALS] = {192, 256};

typedef struct {
    Tensor *tensors; // by value id
    bool *is_known;
    const Declaration **declarations;
    int64_t trial_size;
} Shapes;

// Where no rule gives a shape, the file's word counts, as it does for the checker.
static void assume_declared(Shapes shapes, const Declaration *declared) {
    if (!declared || shapes.is_known[declared->value->id] || declared->rank < 0 ||
        declared->rank > MAX_RANK || declared->type.container != CONTAINER_TENSOR)
        return;
    Tensor *tensor = &shapes.tensors[declared->value->id];
    *tensor = (Tensor){.dtype = declared->value->type.dtype};
    for (int axis = 0; axis < declared->rank; axis++)
        shape_push(&tensor->shape,
                   declared->dims[axis].size < 0 ? shapes.trial_size : declared->dims[axis].size);
    dims_count(tensor->shape.dims, (size_t)declared->rank);
    shapes.is_known[declared->value->id] = true;
}

static bool load_input(Arena *arena, Shapes shapes, const Value *value, bool needs_data) {
    const Literal *literal = value->is_input ? NULL : value_literal(value);
    if (!literal)
        return shapes.is_known[value->id] && !needs_data;
    shapes.tensors[value->id] = tensor_for_literal(literal);
    if (needs_data)
        shapes.tensors[value->id].data = (void *)literal_elements(arena, literal);
    return true;
}

static void apply_shape_rule(Shapes shapes, const Node *node) {
    Arena *scratch = scratch_arena();
    if (!node->def || !node->def->shape || op_missing(scratch, node))
        return;
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i) &&
            !load_input(scratch, shapes, node_input(node, i), input_in(i, node->def->shape_inputs)))
            return;
    OpCall call = call_new(scratch, NULL, node, shapes.tensors);
    call_shape(&call);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            shapes.is_known[node->outputs[i]->id] = call.out[i]->kind == TENSOR_DENSE;
}

// A rule may fail for no better reason than that the trial size does not suit the model.
static void try_shape_rule(Shapes shapes, const Node *node) {
    Trap trap;
    if (setjmp(*trap_arm(&trap)))
        return;
    apply_shape_rule(shapes, node);
    trap_disarm(&trap);
}

// A result of an If is known if both branches agree.
static void join_branches(Shapes shapes, const Node *node) {
    Arena *scratch = scratch_arena();
    Channels channels = {0};
    node->def->channels(scratch, node, &channels);
    for (size_t i = 0; i < channels.count; i++) {
        const Channel *channel = &channels.items[i];
        if (!channel->inner_outputs[1] || !channel->outer_output)
            continue;
        uint32_t a = channel->inner_outputs[0]->value->id, b = channel->inner_outputs[1]->value->id;
        shapes.tensors[channel->outer_output->id] = shapes.tensors[a];
        shapes.is_known[channel->outer_output->id] =
            shapes.is_known[a] && shapes.is_known[b] &&
            shape_equal(&shapes.tensors[a].shape, &shapes.tensors[b].shape);
    }
    arena_free(scratch);
}

static void find_shapes(Shapes shapes, const Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        assume_declared(shapes, &graph->inputs.items[i]);
    for (size_t i = 0; i < graph->value_info.count; i++)
        if (graph->value_info.items[i].value)
            shapes.declarations[graph->value_info.items[i].value->id] = &graph->value_info.items[i];
    FOR_NODES(node, graph) {
        for (const Graph *inner = NULL; (inner = node_subgraph_after(node, inner));)
            find_shapes(shapes, inner);
        if (node->def && node->def->channels)
            join_branches(shapes, node);
        else
            try_shape_rule(shapes, node);
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                assume_declared(shapes, shapes.declarations[node->outputs[i]->id]);
    }
}

static bool is_wrong_size(const Declaration *declared, int axis, const Shapes *trials) {
    int64_t first = trials[0].tensors[declared->value->id].shape.dims[axis];
    int64_t second = trials[1].tensors[declared->value->id].shape.dims[axis];
    return declared->dims[axis].size >= 0 && first == second && first != declared->dims[axis].size;
}

static bool is_stale(const Declaration *declared, const Shapes *trials) {
    const Value *value = declared->value;
    if (!value || declared->rank < 0 || !trials[0].is_known[value->id] ||
        !trials[1].is_known[value->id])
        return false;
    if (trials[0].tensors[value->id].shape.rank != declared->rank)
        return true;
    for (int axis = 0; axis < declared->rank; axis++)
        if (is_wrong_size(declared, axis, trials))
            return true;
    return false;
}

typedef struct {
    Graph *own;
    const Graph *copy;
} GraphPair;
typedef VEC(GraphPair) GraphPairs;

static GraphPairs pair_graphs(Arena *arena, Model *model, const Model *clone) {
    GraphPairs pairs = {0};
    const Graph *copy = clone->graph;
    FOR_GRAPHS(own, model->graph) {
        PUSH(arena, pairs, (GraphPair){own, copy});
        copy = graph_after(copy, clone->graph);
    }
    return pairs;
}

// Corrects the outputs, and returns whether any of the graph's declarations is stale.
static bool judge_graph(GraphPair pair, const Shapes *trials) {
    bool found = false;
    Arena *arena = pair.own->model->arena;
    for (size_t i = 0; !found && i < pair.copy->value_info.count; i++)
        found = is_stale(&pair.copy->value_info.items[i], trials);
    for (size_t i = 0; i < pair.copy->results->input_count; i++) {
        const Declaration *output = &pair.copy->outputs[i];
        if (!is_stale(output, trials))
            continue;
        int rank = trials[0].tensors[output->value->id].shape.rank;
        Dim *dims = NEW_ARRAY(arena, Dim, rank);
        for (int axis = 0; axis < rank; axis++)
            dims[axis] = rank != output->rank || is_wrong_size(output, axis, trials)
                             ? (Dim){-1}
                             : output->dims[axis];
        pair.own->outputs[i].rank = rank;
        pair.own->outputs[i].dims = dims;
        found = true;
    }
    return found;
}

static bool drop_stale_shapes(Model *model) {
    Arena *scratch = scratch_arena();
    Model *raised = model_clone(scratch, model);
    GraphPairs pairs = pair_graphs(scratch, model, raised);
    pass_raise_to_newest(raised);
    Shapes trials[TRIALS];
    for (int i = 0; i < TRIALS; i++) {
        trials[i] =
            (Shapes){NEW_ARRAY(scratch, Tensor, raised->value_count),
                     NEW_ARRAY(scratch, bool, raised->value_count),
                     NEW_ARRAY(scratch, const Declaration *, raised->value_count), TRIAL_SIZES[i]};
        find_shapes(trials[i], raised->graph);
    }
    bool found = false;
    for (size_t i = 0; i < pairs.count; i++)
        found |= judge_graph(pairs.items[i], trials);
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; found && i < graph->value_info.count; i++)
            graph->value_info.items[i].rank = -1;
    return found;
}

// Converting needs no shapes, so a model that cannot be judged is taken at its word.
bool pass_drop_stale_shapes(Model *model) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status == STATUS_NO_MEMORY)
            fail_no_memory();
        return false;
    }
    bool found = drop_stale_shapes(model);
    trap_disarm(&trap);
    return found;
}
