// onnxruntime runs a spelled-out LayerNorm or GELU as one kernel, which is safe in half. Their
// parts are not: a square overflows, and an epsilon vanishes. So for that target each becomes the
// one operator before the precisions are decided, and is safe whether or not an optimiser runs.
//
// Needs: a typed model without function calls.
// Leaves: a typed model with the same results. A rule for any part covers the node that took it in.
#include "ir/verify.h"
#include "ops/quantize/groups.h"
#include "passes/fuse/fuse.h"
#include "passes/passes.h"

typedef struct {
    const OpDef *def; // null for no match
    Node *last;
    Value *inputs[3];
    float epsilon;
} Joint;

// The row of weights that the value's only reader applies to it with this operator.
static Value *parameter_after(Node **last, const char *op_type) {
    const Use *use = (*last)->outputs[0]->uses;
    if (!use || use->next || !node_is(use->node, op_type) || use->node->graph != (*last)->graph)
        return NULL;
    Value *parameter = node_input(use->node, use_index(use) == 0);
    const Literal *row = value_literal_behind(parameter);
    const Node *copy = parameter->producer; // exporters make one of weights that are equal
    if (!row || row->rank != 1 || row->count < 2 ||
        (copy && !node_is(copy, "Identity") && !node_is(copy, "Constant")))
        return NULL;
    *last = use->node;
    return parameter;
}

static Joint formula_at(Node *node) {
    const Value *result = node_output(node, 0);
    if (!node->def || !result || result->type.dtype != DTYPE_F32)
        return (Joint){0};
    Gelu gelu = gelu_ending_at(node);
    if (gelu.x && !gelu.is_exact && gelu.x->type.dtype == DTYPE_F32)
        return (Joint){op_find("com.microsoft", "FastGelu"), node, {gelu.x}};
    Norm norm = norm_ending_at(node);
    Joint joint = {op_find("", "LayerNormalization"), node, {norm.x}, norm.epsilon};
    if (!norm.centers || norm.x->type.dtype != DTYPE_F32 ||
        !(joint.inputs[1] = parameter_after(&joint.last, "Mul")))
        return (Joint){0};
    joint.inputs[2] = parameter_after(&joint.last, "Add");
    return joint;
}

// Before a quantiser it stays in fp32 anyway, and even its last bits tip elements over a step.
static Joint joint_at(Node *node) {
    Joint joint = formula_at(node);
    for (const Use *use = joint.def ? joint.last->outputs[0]->uses : NULL; use; use = use->next)
        if (is_quantizer(use->node))
            return (Joint){0};
    return joint;
}

// Removes the part, and what only it needed.
static void take_in(Node *joined, Node *part) {
    Value *inputs[2] = {node_input(part, 0), node_input(part, 1)};
    part->call = joined->call;
    joined->call = part;
    node_remove(part);
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        Value *input = inputs[i];
        if (!input || input->uses || input->is_input)
            continue;
        input->initializer = NULL;
        if (input->producer && input->producer->output_count == 1)
            take_in(joined, input->producer);
    }
}

static void join(Joint joint) {
    Node *last = joint.last;
    Model *model = last->graph->model;
    if (joint.def->domain && !opset_find(&model->opsets, joint.def->domain))
        opsets_add(model->arena, &model->opsets, (Opset){joint.def->domain, 1});
    Node *joined = node_instead(last, joint.def, 1);
    for (size_t i = 0; i < COUNT_OF(joint.inputs) && joint.inputs[i]; i++)
        node_set_input(joined, i, joint.inputs[i]);
    node_set_output(joined, 0, last->outputs[0]);
    if (joint.inputs[1]) {
        attr_set_int(joined, "axis", -1);
        attr_set_float(joined, "epsilon", joint.epsilon);
    }
    take_in(joined, last);
}

Joints count_joints(const Model *model) {
    Joints joints = {0};
    FOR_ALL_NODES(node, model->graph) {
        Joint joint = joint_at(node);
        if (joint.def)
            ++*(joint.inputs[1] ? &joints.norms : &joints.gelus);
    }
    return joints;
}

void pass_join(Model *model) {
    bool has_norm_operator = opset_version(&model->opsets, "") >= FIRST_OPSET_WITH_LAYER_NORM;
    Arena *scratch = scratch_arena();
    VEC(Node *) ends = {0};
    FOR_ALL_NODES(node, model->graph)
        if (joint_at(node).def)
            PUSH(scratch, ends, node);
    for (size_t i = 0; i < ends.count; i++) {
        Joint joint = ends.items[i]->input_count ? joint_at(ends.items[i]) : (Joint){0};
        if (joint.def && (has_norm_operator || !joint.inputs[1]))
            join(joint);
    }
    FOR_GRAPHS(graph, model->graph)
        graph_prune_values(graph);
    arena_free(scratch);
    model_verify(model, "joining norms and GELUs");
}
