// Needs: a typed model.
// Leaves: no shapes in value_info if one of them is wrong, as happens when someone edits a model's
// inputs. ONNX's checker would reject the model for it, and one stale shape discredits the rest.
//
// The shape rules know concrete sizes and the newest opset alone. So they run twice on a raised
// copy, with two sizes for the symbolic dims, and a size counts only if both runs agree on it.
#include "ir/clone.h"
#include "ir/schema.h"
#include "ops/constant.h"
#include "ops/evaluate.h"
#include "passes/passes.h"

enum { TRIALS = 2 };
static const int64_t TRIAL_SIZES[TRIALS] = {192, 256};

typedef struct {
    Tensor *tensors; // by value id
    bool *is_known;
} Shapes;

static void assume_input(Shapes shapes, const Declaration *input, int64_t trial_size) {
    if (input->rank < 0 || input->rank > MAX_RANK || input->type.container != CONTAINER_TENSOR)
        return;
    Tensor *tensor = &shapes.tensors[input->value->id];
    tensor->dtype = input->value->type.dtype;
    for (int axis = 0; axis < input->rank; axis++)
        shape_push(&tensor->shape,
                   input->dims[axis].size < 0 ? trial_size : input->dims[axis].size);
    dims_count(tensor->shape.dims, (size_t)input->rank);
    shapes.is_known[input->value->id] = true;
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

static Shapes trial_shapes(Arena *arena, const Model *model, int64_t trial_size) {
    Shapes shapes = {NEW_ARRAY(arena, Tensor, model->value_count),
                     NEW_ARRAY(arena, bool, model->value_count)};
    for (size_t i = 0; i < model->graph->inputs.count; i++)
        assume_input(shapes, &model->graph->inputs.items[i], trial_size);
    FOR_ALL_NODES(node, model->graph)
        try_shape_rule(shapes, node);
    return shapes;
}

static bool is_stale(const Declaration *declared, const Shapes *trials) {
    const Value *value = declared->value;
    if (!value || declared->rank < 0 || !trials[0].is_known[value->id] ||
        !trials[1].is_known[value->id])
        return false;
    const Shape *first = &trials[0].tensors[value->id].shape;
    const Shape *second = &trials[1].tensors[value->id].shape;
    if (first->rank != declared->rank)
        return true;
    for (int axis = 0; axis < first->rank; axis++)
        if (declared->dims[axis].size >= 0 && first->dims[axis] == second->dims[axis] &&
            first->dims[axis] != declared->dims[axis].size)
            return true;
    return false;
}

static bool has_stale_shape(const Model *model) {
    Arena *scratch = scratch_arena();
    Model *raised = model_clone(scratch, model);
    pass_raise_opset(raised, schema_newest_opset(""));
    Shapes trials[TRIALS];
    for (int i = 0; i < TRIALS; i++)
        trials[i] = trial_shapes(scratch, raised, TRIAL_SIZES[i]);
    FOR_GRAPHS(graph, raised->graph)
        for (size_t i = 0; i < graph->value_info.count; i++)
            if (is_stale(&graph->value_info.items[i], trials))
                return true;
    return false;
}

// Converting needs no shapes, so a model that cannot be judged is taken at its word.
static bool is_shown_to_be_stale(const Model *model) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status == STATUS_NO_MEMORY)
            fail_no_memory();
        return false;
    }
    bool found = has_stale_shape(model);
    trap_disarm(&trap);
    return found;
}

bool pass_drop_stale_shapes(Model *model) {
    size_t declarations = 0;
    FOR_GRAPHS(graph, model->graph)
        declarations += graph->value_info.count;
    if (declarations == 0 || !is_shown_to_be_stale(model))
        return false;
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->value_info.count; i++)
            graph->value_info.items[i].rank = -1;
    return true;
}
