// Finds what the loss judges, and adds the objective.
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "passes/autodiff/steps.h"

bool is_declared_single(const Declaration *output) {
    bool is_single = output->rank >= 0;
    for (int axis = 0; axis < output->rank; axis++)
        is_single &= output->dims[axis].size == 1;
    return is_single;
}

static bool is_float_tensor(const Value *value) {
    return value->type.container == CONTAINER_TENSOR && dtype_in(value->type.dtype, FLOATS);
}

// The first float output. But a model's own loss is the first that is one number, and a language
// model's scores are its logits, if there are such.
static size_t default_source(const Graph *graph, LossKind loss) {
    size_t count = graph->results->input_count, first = count;
    if (loss == LOSS_NEXT_TOKEN && find_logits(graph))
        return (size_t)(find_logits(graph) - graph->outputs);
    if (loss == LOSS_NEXT_TOKEN)
        fail("no output holds a decoder's logits; export it with its language-model head, or name "
             "them with --loss-on");
    for (size_t i = 0; i < count; i++) {
        if (!is_float_tensor(graph->outputs[i].value))
            continue;
        if (loss != LOSS_MODEL || is_declared_single(&graph->outputs[i]))
            return i;
        first = MIN(first, i);
    }
    if (first == count)
        fail("the model has no floating-point output for a loss to judge");
    return first;
}

static bool could_be_judged(const Value *output) {
    return is_float_tensor(output) && !mentions(output->name, "present past_ cache");
}

// The float outputs that are no caches, but for one. Empty if there are none.
static const char *other_outputs(Arena *arena, const Graph *graph, const Value *skipped) {
    enum { MOST_NAMES = 8 };
    Text text = text_new(arena);
    size_t count = 0;
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Value *output = graph->outputs[i].value;
        if (output != skipped && could_be_judged(output) && count++ < MOST_NAMES)
            text_add(&text, "%s'%s'", text.length ? ", " : "", output->name);
    }
    if (count > MOST_NAMES)
        text_add(&text, " and %zu more", count - MOST_NAMES);
    return text.length ? text.chars : "";
}

static size_t named_source(Arena *arena, const Graph *graph, const char *name) {
    const Declaration *output = graph_output_named(graph, name);
    if (output && is_float_tensor(output->value))
        return (size_t)(output - graph->outputs);
    const char *others = other_outputs(arena, graph, NULL);
    fail("--loss-on %s: %s; the model's floating-point outputs are %s", name,
         output ? arena_format(arena, "that output is %s, which has no gradient",
                               type_name(arena, output->value->type))
                : "there is no such output",
         *others ? others : "none");
}

typedef enum { OF_WEIGHTS, OF_DATA, OF_SOURCE, LEARNED_FROM_SOURCE } Origin;

static Origin origin_of_results(const Node *node, const Origin *origins) {
    Origin origin = node_subgraph_after(node, NULL) ? OF_DATA : OF_WEIGHTS;
    bool has_weight = false;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        origin = input ? MAX(origin, origins[input->id]) : origin;
        has_weight |= input && origins[input->id] == OF_WEIGHTS;
    }
    if (op_has(node, OP_SHAPE_ONLY))
        return MIN(origin, OF_DATA);
    bool is_layer = has_weight && node->def && node->def->precision == CLASS_ALLOW;
    return origin == OF_SOURCE && is_layer ? LEARNED_FROM_SOURCE : origin;
}

// The last output that a product with weights computes from this one; null if there is none.
static const Value *learned_from(const Graph *graph, Value *source) {
    Arena *scratch = scratch_arena();
    Origin *origins = NEW_ARRAY(scratch, Origin, graph->model->value_count);
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].value->initializer)
            origins[graph->inputs.items[i].value->id] = OF_DATA;
    source = behind_copies(source);
    FOR_NODES(node, graph) {
        Origin origin = origin_of_results(node, origins);
        for (size_t k = 0; k < node->output_count; k++)
            if (node->outputs[k])
                origins[node->outputs[k]->id] = node->outputs[k] == source ? OF_SOURCE : origin;
    }
    const Value *found = NULL;
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Value *output = graph->outputs[i].value;
        if (could_be_judged(output) && origins[output->id] == LEARNED_FROM_SOURCE)
            found = output;
    }
    arena_free(scratch);
    return found;
}

static bool is_only_number(const Graph *graph, size_t index) {
    for (size_t i = 0; i < graph->results->input_count; i++)
        if (is_float_tensor(graph->outputs[i].value) &&
            is_declared_single(&graph->outputs[i]) != (i == index))
            return false;
    return true;
}

static void note_other_outputs(Arena *arena, const Graph *graph, LossKind loss,
                               Training *training) {
    Value *source = graph->outputs[training->loss_source].value;
    const char *others = other_outputs(arena, graph, source);
    if (!*others || (loss == LOSS_MODEL && is_only_number(graph, training->loss_source)))
        return;
    const Value *later = learned_from(graph, source);
    if (later)
        ADD_NOTE(arena, training,
                 "the loss reads the output '%s', which looks like features: a layer with weights "
                 "computes '%s' from it, and is not trained. You probably want --loss-on %s",
                 source->name, later->name, later->name);
    else
        ADD_NOTE(arena, training, "the loss reads the output '%s' and not %s; --loss-on chooses",
                 source->name, others);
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
    return loss_takes_classes(loss) && (node_is(node, "Softmax") || node_is(node, "LogSoftmax"));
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

void choose_loss_source(Arena *arena, const Model *model, const TrainingRequest *request,
                        Training *training) {
    training->loss_source = request->loss_on ? named_source(arena, model->graph, request->loss_on)
                                             : default_source(model->graph, request->loss);
    if (!request->loss_on && request->loss != LOSS_CUSTOM)
        note_other_outputs(arena, model->graph, request->loss, training);
    training->class_hint = class_hint(model, model->graph->outputs[training->loss_source].value);
}

void choose_custom_sources(Arena *arena, const Model *model, const TrainingRequest *request,
                           Training *training) {
    PUSH(arena, training->custom_sources, training->loss_source);
    for (size_t i = 0; !request->loss_on && i < model->graph->results->input_count; i++)
        if (i != training->loss_source && could_be_judged(model->graph->outputs[i].value))
            PUSH(arena, training->custom_sources, i);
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

Node *add_objective(TrainingDraft *draft, LossKind loss, Value *prediction, Value *target,
                    Value *scale) {
    static const char *const OUTPUTS[] = {"loss", "weight", "correct", "gradient"};
    Graph *graph = draft->model->graph;
    Node *node = def_node_new(graph, graph->last, &op_Objective, 3, 0);
    node->name = "loss";
    node_set_input(node, OBJECTIVE_PREDICTION, prediction);
    node_set_input(node, OBJECTIVE_TARGET, target);
    node_set_input(node, OBJECTIVE_SCALE, scale);
    attr_set_int(node, "kind", loss);
    attr_set_string(node, "labels", target ? target->name : "");
    attr_set_float(node, "smoothing", (float)draft->request->label_smoothing);
    attr_set_int(node, "axis", draft->training->class_hint.axis);
    attr_set_int(node, "is_certain", draft->training->class_hint.is_certain);
    for (size_t k = 0; k < COUNT_OF(OUTPUTS) - !draft->is_step; k++)
        node_set_output(node, k,
                        value_derived(graph, prediction, OUTPUTS[k], tensor_type(DTYPE_F32)));
    return node;
}
