// Raises a model's opset one version at a time, so that an adapter knows two neighbouring versions
// of one operator and nothing else.
//
// Needs: a typed model of opset 7 or later, without calls of local functions.
// Leaves: a typed model of the target opset that gives the same results, without local functions.
#include <inttypes.h>

#include "ir/schema.h"
#include "ops/op.h"
#include "passes/passes.h"
#include "passes/raise_opset/raise.h"

enum { FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4 };

static void check_target(int64_t source, int64_t target) {
    int64_t newest = schema_newest_opset("");
    if (target < 1 || target > newest)
        fail_as(STATUS_USAGE, "opset %" PRId64 " is unknown: the newest is %" PRId64, target,
                newest);
    if (target < source)
        fail_as(STATUS_UNSUPPORTED,
                "the model has opset %" PRId64 ", which cannot be lowered to %" PRId64, source,
                target);
}

// Operators that ONNX has never defined are carried along, like those of other domains.
static void check_node(const Node *node, int64_t source, int64_t target) {
    if (*node->domain || node->schema || !schema_find("", node->op_type, target))
        return;
    Subject subject;
    subject_open_node(&subject, node);
    fail_as(STATUS_UNSUPPORTED,
            "opset %" PRId64 " has no such operator, and in opset %" PRId64
            " the name may mean something else",
            source, target);
}

// Old files had to list every initializer as an input. In newer ones, that makes it a default.
static void unlist_initializers(Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        graph->inputs.items[i].value->is_input = !graph->inputs.items[i].value->initializer;
    graph_prune_inputs(graph);
}

void pass_raise_ir_version(Model *model, int64_t version) {
    if (model->ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS &&
        version >= FIRST_IR_WITH_CONSTANT_INITIALIZERS)
        FOR_GRAPHS(graph, model->graph)
            unlist_initializers(graph);
    model->ir_version = MAX(model->ir_version, version);
}

static void step_to(const Raise *raise, Model *model, int64_t version) {
    opset_find(&model->opsets, "")->version = version;
    uint32_t first_added = model->node_count;
    FOR_ALL_NODES(node, model->graph)
        if (!*node->domain && node->id < first_added)
            adapt_node(raise, node, version);
}

static void adopt_schema(Node *node, int64_t target) {
    node->schema = schema_find("", node->op_type, target);
    node->def = node->schema ? op_find("", node->op_type) : NULL;
    if (node->schema && node->schema->deprecated)
        fail_at(node, "the operator was withdrawn in opset %d", node->schema->since);
}

void pass_raise_opset(Model *model, int64_t opset) {
    int64_t source = opset_version(&model->opsets, "");
    check_target(source, opset);
    if (source == opset || source == 0)
        return;
    FOR_ALL_NODES(node, model->graph)
        check_node(node, source, opset);

    // Nothing calls them, and a function may not import another opset than its model.
    model->functions.count = 0;
    pass_raise_ir_version(model, schema_ir_version_for(opset));

    Arena *scratch = scratch_arena();
    Raise raise = {
        .target = opset, .ranks = find_ranks(scratch, model), .ranked_values = model->value_count};
    for (int64_t version = source + 1; version <= opset; version++)
        step_to(&raise, model, version);
    FOR_ALL_NODES(node, model->graph)
        if (!*node->domain)
            adopt_schema(node, opset);
    arena_free(scratch);
}

void pass_raise_to_newest(Model *model) {
    FOR_ALL_NODES(node, model->graph)
        if (node->misfit) {
            subject_open_node(&(Subject){0}, node);
            fail_as(STATUS_UNSUPPORTED, "ampc cannot run this form of the operator: %s",
                    node->misfit);
        }
    if (!opset_find(&model->opsets, ""))
        opsets_add(model->arena, &model->opsets, (Opset){"", schema_newest_opset("")});
    if (opset_version(&model->opsets, "") < schema_newest_opset(""))
        pass_raise_opset(model, schema_newest_opset(""));
}
