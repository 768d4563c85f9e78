// Scan-8 has a batch axis in front of every input and output, and Scan-9 has none. So the node
// becomes a scan over the batch, whose body is the scan over one sequence.
#include "ops/build.h"
#include "passes/raise_opset/raise.h"

static void move_attribute(Node *from, const char *name, Node *to, const char *new_name) {
    const Attribute *found = attr_find(from, name);
    if (!found)
        return;
    Attribute attribute = *found;
    attribute.name = new_name;
    attr_remove(from, name);
    attr_set(to, attribute);
}

void scan_9(Node *node) {
    if (node_input(node, 0))
        fail_to_express(node, "the input sequence_lens");
    Model *model = node->graph->model;
    size_t input_count = node->input_count - 1;
    Graph *sample =
        graph_new(model, arena_format(model->arena, "%s_sample", attr_graph(node, "body")->name));
    Node *scan = op_node_new(sample, NULL, "Scan", input_count, node->output_count);
    move_attribute(node, "body", scan, "body");
    move_attribute(node, "num_scan_inputs", scan, "num_scan_inputs");
    move_attribute(node, "directions", scan, "scan_input_directions");

    for (size_t i = 0; i < input_count; i++) {
        Value *batch = node_input(node, i + 1);
        if (!batch)
            fail("input %zu is missing", i + 1);
        node_set_input(node, i, batch);
        node_set_input(scan, i, value_derived(sample, batch, "sample", batch->type));
        graph_add_input(sample, declaration_for(node_input(scan, i)));
    }
    node_truncate_inputs(node, input_count);

    Declaration *outputs = NEW_ARRAY(model->arena, Declaration, node->output_count);
    for (size_t i = 0; i < node->output_count; i++) {
        Value *batch = node->outputs[i];
        if (!batch)
            fail("output %zu is missing", i);
        node_set_output(scan, i, value_derived(sample, batch, "sample", batch->type));
        outputs[i] = declaration_for(scan->outputs[i]);
    }
    graph_set_outputs(sample, outputs, node->output_count);

    Graph **body = arena_copy(model->arena, (const void *)&sample, 1, sizeof(Graph *));
    attr_set(node, (Attribute){.name = "body", .kind = ATTR_GRAPH, .count = 1, .graphs = body});
    attr_set_int(node, "num_scan_inputs", (int64_t)input_count);
}
