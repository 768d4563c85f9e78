// What `inspect` shows.
#include <stdlib.h>

#include "onnx/onnx.h"
#include "ops/constant.h"
#include "report/report.h"

static void put_declaration(Arena *arena, json_t *list, const Declaration *declaration) {
    json_t *entry = put_object(list, NULL);
    put_text(entry, "name", declaration->value->name);
    put_text(entry, "type", type_name(arena, declaration->value->type));
    put_json(entry, "shape", declaration->rank < 0 ? json_null() : json_array());
    json_t *shape = json_object_get(entry, "shape");
    for (int axis = 0; axis < declaration->rank; axis++) {
        Dim dim = declaration->dims[axis];
        if (dim.symbol)
            put_text(shape, NULL, dim.symbol);
        else
            put_json(shape, NULL, dim.size < 0 ? json_null() : json_integer(dim.size));
    }
}

typedef struct {
    const char *name;
    int64_t count;
} Tally;

typedef struct {
    Arena *arena;
    Map by_name;
    VEC(Tally *) operators;
    json_t *weights;
    int64_t nodes, elements, bytes;
} Census;

static void count_weight(Census *census, const Value *value, const Literal *literal) {
    const Literal *stored = literal->sparse_values ? literal->sparse_values : literal;
    json_t *entry = put_object(census->weights, NULL);
    put_text(entry, "name", value->name);
    put_text(entry, "type", dtype_name(literal->dtype));
    json_t *shape = put_array(entry, "shape");
    for (size_t axis = 0; axis < literal->rank; axis++)
        put_integer(shape, NULL, literal->dims[axis]);
    put_integer(entry, "count", stored->count);
    put_integer(entry, "bytes", (int64_t)literal_size(stored));
    census->elements += stored->count;
    census->bytes += (int64_t)literal_size(stored);
}

static void count_node(Census *census, const Node *node) {
    // Exporters write every axis and scalar as a Constant node; those are not weights.
    enum { SMALLEST_WEIGHT = 16 };
    const char *name = *node->domain
                           ? arena_format(census->arena, "%s.%s", node->domain, node->op_type)
                           : node->op_type;
    Tally *tally = map_get(&census->by_name, name);
    if (!tally) {
        tally = NEW(census->arena, Tally);
        tally->name = name;
        map_put(census->arena, &census->by_name, name, tally);
        PUSH(census->arena, census->operators, tally);
    }
    tally->count++;
    census->nodes++;
    const Literal *literal = node_output(node, 0) ? value_literal(node->outputs[0]) : NULL;
    if (literal && literal->count >= SMALLEST_WEIGHT)
        count_weight(census, node->outputs[0], literal);
}

static void count_graphs(Census *census, Graph *root) {
    FOR_GRAPHS(graph, root) {
        for (size_t i = 0; i < graph->initializers.count; i++)
            count_weight(census, graph->initializers.items[i],
                         graph->initializers.items[i]->initializer);
        FOR_NODES(node, graph)
            count_node(census, node);
    }
}

static int commonest_first(const void *a, const void *b) {
    const Tally *left = *(Tally *const *)a, *right = *(Tally *const *)b;
    if (left->count != right->count)
        return left->count > right->count ? -1 : 1;
    return strcmp(left->name, right->name);
}

json_t *contents_json(Arena *arena, const Model *model) {
    json_t *root = json_own(arena, json_object());
    put_integer(root, "ir_version", model->ir_version);
    put_text(root, "producer", onnx_producer(arena, model));
    json_t *opsets = put_object(root, "opsets");
    for (size_t i = 0; i < model->opsets.count; i++) {
        Opset opset = model->opsets.items[i];
        put_integer(opsets, *opset.domain ? utf8_text(arena, opset.domain) : "ai.onnx",
                    opset.version);
    }
    const Graph *graph = model->graph;
    json_t *inputs = put_array(root, "inputs"), *outputs = put_array(root, "outputs");
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].value->initializer)
            put_declaration(arena, inputs, &graph->inputs.items[i]);
    for (size_t i = 0; i < graph->results->input_count; i++)
        put_declaration(arena, outputs, &graph->outputs[i]);

    json_t *operators = put_object(root, "operators");
    Census census = {arena, .weights = put_array(root, "weights")};
    count_graphs(&census, model->graph);
    for (size_t i = 0; i < model->functions.count; i++)
        count_graphs(&census, model->functions.items[i].body);
    if (census.operators.count)
        qsort(census.operators.items, census.operators.count, sizeof(Tally *), commonest_first);
    for (size_t i = 0; i < census.operators.count; i++)
        put_integer(operators, utf8_text(arena, census.operators.items[i]->name),
                    census.operators.items[i]->count);

    json_t *totals = put_object(root, "totals");
    put_integer(totals, "nodes", census.nodes);
    put_integer(totals, "functions", (int64_t)model->functions.count);
    put_integer(totals, "weights", (int64_t)json_array_size(census.weights));
    put_integer(totals, "count", census.elements);
    put_integer(totals, "bytes", census.bytes);
    return root;
}
