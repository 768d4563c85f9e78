// Needs: a sorted model.
// Leaves: each node's schema and definition, and each value's type where it can be known.
//
// Values that share a type variable form one set with one element type, so types flow backwards
// too, around operators that ampc does not know. Facts come first. What value_info says is used
// only where they leave a gap, since it is often stale. No shapes are involved.
//
// A node that breaks its schema is an error. But where the schema is only presumed, as in an opset
// later than ampc's or for one of onnxruntime's operators, the node may be right, and becomes an
// operator that ampc does not know.
#include "base/budget.h"
#include "base/union_find.h"
#include "ir/schema.h"
#include "ir/verify.h"
#include "ops/constant.h"
#include "ops/op.h"
#include "passes/passes.h"

typedef struct {
    Arena *arena;
    UnionFind sets;
    DType *dtypes; // by a set's root
} Inference;

static DType *dtype_of(const Inference *inference, const Value *value) {
    return &inference->dtypes[union_find_root(inference->sets, value->id)];
}

static void suggest(const Inference *inference, const Value *value, DType dtype) {
    if (value && !*dtype_of(inference, value))
        *dtype_of(inference, value) = dtype;
}

static void unite(const Inference *inference, const Value *a, const Value *b) {
    if (!a || !b)
        return;
    DType left = *dtype_of(inference, a), right = *dtype_of(inference, b);
    if (left && right && left != right)
        fail("'%s' is %s and '%s' is %s, but they must have one type", a->name, dtype_name(left),
             b->name, dtype_name(right));
    inference->dtypes[union_find_join(inference->sets, a->id, b->id)] = left ? left : right;
}

// For a result whose type variable no input binds.
static void infer_free_result(const Inference *inference, const Node *node, const Value *output) {
    const ResultType *rule = &node->def->result;
    const Literal *literal = value_literal(output);
    DType stated = literal ? literal->dtype : op_stated_type(node).dtype;
    if (!stated && rule->like)
        unite(inference, output, node_input(node, (size_t)__builtin_ctz(rule->like)));
    suggest(inference, output, stated ? stated : rule->fallback);
}

// Where the schema leaves a choice, the result is a sequence if the operand is one.
static Container result_container(const Node *node, const TypeVariable *variable) {
    const Value *operand = node_input(node, 0);
    Container like = operand ? operand->type.container : op_stated_type(node).container;
    Container sole = CONTAINER_UNKNOWN, similar = CONTAINER_UNKNOWN;
    int choices = 0;
    for (Container container = CONTAINER_TENSOR; container <= CONTAINER_OTHER; container++) {
        if (!variable->allowed[container])
            continue;
        choices++;
        sole = container;
        if (similar != like &&
            type_is_sequence((Type){container}) == type_is_sequence((Type){like}))
            similar = container;
    }
    return choices == 1 ? sole : like >= CONTAINER_OTHER ? like : similar;
}

static void infer_from_schema(const Inference *inference, const Node *node) {
    const Schema *schema = node->schema;
    const Value *bound[MAX_TYPE_VARIABLES] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node_input(node, i);
        if (!input || schema_is_mixed(schema->inputs, i))
            continue;
        int index = schema_variable(schema->inputs, i);
        const TypeVariable *variable = &schema->variables[index];
        unite(inference, bound[index], input);
        suggest(inference, input, variable_sole_dtype(variable));
        bound[index] = input;
        if (input->type.container == CONTAINER_UNKNOWN && variable->allowed[CONTAINER_TENSOR] &&
            !variable->allowed[CONTAINER_SEQUENCE] && !variable->allowed[CONTAINER_OTHER])
            input->type.container = CONTAINER_TENSOR;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        Value *output = node->outputs[i];
        if (!output)
            continue;
        int index = schema_variable(schema->outputs, i);
        const TypeVariable *variable = &schema->variables[index];
        output->type.container = result_container(node, variable);
        if (schema_is_mixed(schema->outputs, i))
            continue;
        suggest(inference, output, variable_sole_dtype(variable));
        if (bound[index])
            unite(inference, bound[index], output);
        else if (node->def && !*dtype_of(inference, output))
            infer_free_result(inference, node, output);
    }
}

static void infer_graph(const Inference *inference, const Graph *graph);

static void infer_subgraphs(const Inference *inference, const Node *node) {
    Channels channels = {0};
    if (node->def && node->def->channels)
        node->def->channels(inference->arena, node, &channels);
    for (size_t i = 0; i < channels.count; i++) {
        const Channel *channel = &channels.items[i];
        const Value *outer = channel->outer_input ? channel->outer_input->value : NULL;
        unite(inference, outer, channel->inner_input);
        // What goes round a loop keeps its container; what is only handed in is an element.
        if (outer && channel->inner_input->type.container == CONTAINER_UNKNOWN)
            channel->inner_input->type.container =
                channel->inner_outputs[0] ? outer->type.container : CONTAINER_TENSOR;
    }
    for (Graph *subgraph = NULL; (subgraph = node_subgraph_after(node, subgraph));)
        infer_graph(inference, subgraph);
    for (size_t i = 0; i < channels.count; i++) {
        const Channel *channel = &channels.items[i];
        if (!channel->inner_outputs[0])
            continue;
        const Value *inner = channel->inner_outputs[0]->value;
        unite(inference, inner, channel->inner_input);
        unite(inference, inner,
              channel->inner_outputs[1] ? channel->inner_outputs[1]->value : NULL);
        unite(inference, inner, channel->outer_output);
        const Schema *schema = node->schema;
        if (channel->outer_output &&
            variable_allows(&schema->variables[schema_variable(schema->outputs, 0)],
                            tensor_type(DTYPE_F32)))
            channel->outer_output->type.container = inner->type.container;
    }
}

static bool is_presumed(const Node *node) {
    return node->schema &&
           schema_is_presumed(node->schema,
                              opset_version(&node->graph->model->opsets, node->domain));
}

static void check_presumption(Node *node) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status != STATUS_INVALID)
            fail_as(trap.failure.status, "%s", trap.failure.message);
        node->misfit = arena_format(node->graph->model->arena, "%s", trap.failure.message);
        node->schema = NULL;
        node->def = NULL;
        return;
    }
    node_check_form(node);
    node_check_attributes(node);
    node_check_types(node);
    op_stated_type(node);
    trap_disarm(&trap);
}

static void settle(const Inference *inference, Value *value) {
    if (value && value->type.container != CONTAINER_OTHER && *dtype_of(inference, value))
        value->type.dtype = *dtype_of(inference, value);
}

static void infer_node(const Inference *inference, Node *node) {
    const Model *model = node->graph->model;
    budget_check();
    Subject subject;
    subject_open_node(&subject, node);
    int64_t opset = opset_version(&model->opsets, node->domain);
    if (!opset && schema_newest_opset(node->domain))
        fail("the model imports no opset for its domain");
    node->schema = schema_find(node->domain, node->op_type, opset);
    node->def = node->schema ? op_find(node->domain, node->op_type) : NULL;
    if (is_presumed(node)) {
        for (size_t i = 0; i < node->input_count; i++)
            settle(inference, node_input(node, i));
        check_presumption(node);
    }
    if (node->schema) {
        node_check_form(node);
        node_check_attributes(node);
        infer_from_schema(inference, node);
    }
    infer_subgraphs(inference, node);
    subject_close(&subject);
}

static void suggest_container(const Declaration *declaration) {
    Value *value = declaration->value;
    if (value && value->type.container == CONTAINER_UNKNOWN)
        value->type.container = declaration->type.container;
}

static void infer_graph(const Inference *inference, const Graph *graph) {
    for (size_t i = 0; i < graph->initializers.count; i++) {
        const Value *weight = graph->initializers.items[i];
        suggest(inference, weight, weight->initializer->dtype);
    }
    for (size_t i = 0; !graph->owner && i < graph->inputs.count; i++)
        suggest(inference, graph->inputs.items[i].value, graph->inputs.items[i].value->type.dtype);
    for (size_t i = 0; i < graph->value_info.count; i++)
        suggest_container(&graph->value_info.items[i]);
    for (size_t i = 0; i < graph->results->input_count; i++)
        suggest_container(&graph->outputs[i]);
    FOR_NODES(node, graph)
        infer_node(inference, node);
}

static void suggest_declared(const Inference *inference, const Declaration *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (list[i].value) // an earlier pass's word counts over the file's
            suggest(inference, list[i].value,
                    list[i].value->type.dtype ? list[i].value->type.dtype : list[i].type.dtype);
}

static void check_outputs(const Graph *graph) {
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Declaration *output = &graph->outputs[i];
        DType declared = output->type.dtype, computed = output->value->type.dtype;
        if (declared && computed && declared != computed)
            fail("output '%s' is declared as %s, but the graph computes it as %s",
                 output->value->name, dtype_name(declared), dtype_name(computed));
    }
}

void pass_infer(Model *model) {
    Arena *scratch = scratch_arena();
    Inference inference = {scratch, union_find_new(scratch, model->value_count),
                           NEW_ARRAY(scratch, DType, model->value_count)};
    infer_graph(&inference, model->graph);
    FOR_GRAPHS(graph, model->graph) {
        suggest_declared(&inference, graph->inputs.items, graph->inputs.count);
        suggest_declared(&inference, graph->outputs, graph->results->input_count);
    }
    FOR_GRAPHS(graph, model->graph)
        suggest_declared(&inference, graph->value_info.items, graph->value_info.count);

    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->inputs.count; i++)
            settle(&inference, graph->inputs.items[i].value);
    FOR_ALL_NODES(node, model->graph) {
        for (size_t i = 0; i < node->output_count; i++)
            settle(&inference, node->outputs[i]);
        Subject subject;
        subject_open_node(&subject, node);
        if (is_presumed(node))
            check_presumption(node);
        else if (node->schema)
            node_check_types(node);
        subject_close(&subject);
    }
    check_outputs(model->graph);
    arena_free(scratch);
}
