// Finds what the loss judges, and adds the objective.
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "passes/autodiff/steps.h"

static bool is_declared_single(const Declaration *output) {
    bool is_single = output->rank >= 0;
    for (int axis = 0; axis < output->rank; axis++)
        is_single &= output->dims[axis].size == 1;
    return is_single;
}

// The first float output; for a model's own loss, the first that is one number, if there is one.
static size_t loss_source(const Graph *graph, LossKind loss) {
    size_t count = graph->results->input_count, first = count;
    for (size_t i = 0; i < count; i++) {
        Type type = graph->outputs[i].value->type;
        if (type.container != CONTAINER_TENSOR || !dtype_in(type.dtype, FLOATS))
            continue;
        if (loss != LOSS_MODEL || is_declared_single(&graph->outputs[i]))
            return i;
        first = MIN(first, i);
    }
    if (first == count)
        fail("the model has no floating-point output for a loss to judge");
    return first;
}

static bool only_rearranges(const Node *node) {
    return node && op_has(node, OP_REARRANGES | OP_CONVERTS);
}

// Whether the loss applies this node's function itself, which is both faster and stable.
static bool is_part_of(LossKind loss, const Node *node) {
    if (!node)
        return false;
    if (loss == LOSS_BCE)
        return node_is(node, "Sigmoid");
    return loss == LOSS_CROSS_ENTROPY && (node_is(node, "Softmax") || node_is(node, "LogSoftmax"));
}

static bool keeps_axes(const Node *node) {
    return op_has(node, OP_ELEMENTWISE) || node_is(node, "Resize") ||
           is_part_of(LOSS_CROSS_ENTROPY, node);
}

// A convolution leaves its features on axis 1, and a matrix product on the last. 0 if unknown.
static int64_t feature_axis(const Value *value, bool follows_transpose) {
    const Node *node = value->producer;
    while (node && keeps_axes(node)) {
        const Value *first = node_input(node, 0), *other = node_input(node, 1);
        value = first && other && value_literal_behind(first) ? other : first;
        node = value ? value->producer : NULL;
    }
    if (!node)
        return 0;
    if (node_is(node, "Conv") || node_is(node, "ConvTranspose"))
        return 1;
    if (node_is(node, "MatMul") || node_is(node, "Gemm") || node_is(node, "GroupedMatMul"))
        return -1;
    if (!node_is(node, "Transpose") || !follows_transpose)
        return 0;
    Ints order = attr_ints(node, "perm");
    int64_t before = feature_axis(node_input(node, 0), false);
    for (size_t axis = 0; before && axis < order.count; axis++)
        if (order.items[axis] == (before < 0 ? (int64_t)order.count - 1 : before))
            return (int64_t)axis;
    return 0;
}

static ClassHint class_hint(const Model *model, Value *scores) {
    const Node *node = behind_copies(scores)->producer;
    if (is_part_of(LOSS_CROSS_ENTROPY, node) && opset_version(&model->opsets, "") >= 13)
        return (ClassHint){attr_int(node, "axis", -1), attr_int(node, "axis", -1) != 0};
    return (ClassHint){feature_axis(behind_copies(scores), true)};
}

void choose_loss_source(const Model *model, LossKind loss, Training *training) {
    training->loss_source = loss_source(model->graph, loss);
    training->class_hint = class_hint(model, model->graph->outputs[training->loss_source].value);
}

// Rearranges `logits` as the nodes from `head` to `output` rearrange the result of `head`.
static Value *rearranged_alike(const Value *output, const Node *head) {
    const Node *node = output->producer;
    if (node == head)
        return node_input(head, 0);
    Value *operand = rearranged_alike(node_input(node, 0), head);
    if (op_has(node, OP_CONVERTS))
        return operand;
    Graph *graph = node->graph;
    Node *copy = op_node_new(graph, graph->last, node->op_type, node->input_count, 1);
    for (size_t i = 0; i < node->input_count; i++)
        node_set_input(copy, i, i == 0 ? operand : node_input(node, i));
    for (size_t i = 0; i < node->attributes.count; i++)
        attr_set(copy, node->attributes.items[i]);
    node_set_output(copy, 0, value_derived(graph, output, "logits", operand->type));
    copy->provenance = node->provenance;
    return copy->outputs[0];
}

Value *prediction_for(TrainingDraft *draft, LossKind loss) {
    enum { LONGEST_TAIL = 16 };
    Value *output = draft->model->graph->outputs[draft->training->loss_source].value;
    const Node *head = output->producer;
    for (int i = 0; i < LONGEST_TAIL && only_rearranges(head); i++)
        head = node_input(head, 0)->producer;
    return is_part_of(loss, head) ? rearranged_alike(output, head) : output;
}

// What stands for the labels of a model that has its own loss: the shape of a batch.
static Value *batch_shape(Graph *graph) {
    Node *shape = op_node_new(graph, graph->last, "Shape", 1, 1);
    Value *first = graph->inputs.items[0].value;
    node_set_input(shape, 0, first);
    node_set_output(shape, 0, value_derived(graph, first, "shape", tensor_type(DTYPE_I64)));
    return shape->outputs[0];
}

Node *add_objective(TrainingDraft *draft, LossKind loss, Value *prediction, Value *target,
                    Value *scale) {
    static const char *const OUTPUTS[] = {"loss", "weight", "correct", "gradient"};
    Graph *graph = draft->model->graph;
    target = target ? target : batch_shape(graph);
    Node *node = def_node_new(graph, graph->last, &op_Objective, 3, 0);
    node->name = "loss";
    node_set_input(node, OBJECTIVE_PREDICTION, prediction);
    node_set_input(node, OBJECTIVE_TARGET, target);
    node_set_input(node, OBJECTIVE_SCALE, scale);
    attr_set_int(node, "kind", loss);
    attr_set_string(node, "labels", target->name);
    attr_set_int(node, "axis", draft->training->class_hint.axis);
    attr_set_int(node, "is_certain", draft->training->class_hint.is_certain);
    for (size_t k = 0; k < COUNT_OF(OUTPUTS) - !draft->is_step; k++)
        node_set_output(node, k,
                        value_derived(graph, prediction, OUTPUTS[k], tensor_type(DTYPE_F32)));
    return node;
}
