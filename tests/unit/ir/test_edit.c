#include "ir/attribute.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "support.h"

static int use_count(const Model *model, const char *name) {
    int count = 0;
    FOR_USES(use, value_named(model, name))
        count++;
    return count;
}

static const char BRANCHES[] =
    "graph (x, c) { a = Abs(x)"
    "  y = If<then_branch=graph t () {"
    "           b = If<then_branch=graph tt () { return a },"
    "                  else_branch=graph te () { d = Neg(a) return d }>(c)"
    "           return b },"
    "         else_branch=graph e () { f = Add(a, a) return f }>(c)"
    "  z = Loop<body=graph l () { return x }>() return z, a }";

TEST(edit, inserts_a_node_into_an_edge) {
    Model *model = parse(arena, "graph (x) { y = Add(x, x) return y }");
    Value *x = value_named(model, "x");
    Value *half = value_derived(model->graph, x, "fp16", tensor_type(DTYPE_F16));
    value_replace_uses(x, half);
    Node *cast = node_new(model->graph, NULL, "Cast", 1, 1);
    node_set_input(cast, 0, x);
    node_set_output(cast, 0, half);
    attr_set_int(cast, "to", DTYPE_F16);
    model_verify(model, "the edit");
    ASSERT_MODEL(model,
                 "graph (x) { x_fp16: fp16 = Cast<to=10>(x) y = Add(x_fp16, x_fp16) return y }");
}

TEST(edit, replaces_uses_in_subgraphs_and_outputs) {
    Model *model = parse(arena, BRANCHES);
    Value *a = value_named(model, "a"), *x = value_named(model, "x");
    value_replace_uses(a, a);
    cr_assert_eq(use_count(model, "a"), 5);
    cr_assert(value_is_graph_output(a));
    value_replace_uses(a, x);
    model_verify(model, "the edit");
    cr_assert(!a->uses && use_count(model, "x") == 7);
    ASSERT_PRINTS(model, "f = Add(x, x)");
    ASSERT_PRINTS(model, "return z, x");
}

TEST(edit, grows_and_shrinks_lists) {
    Model *model = parse(arena, "graph (x, w) { y = Op(x, x) return y }");
    Node *node = model->graph->first;
    node_set_input(node, 3, value_named(model, "w"));
    node_set_input(node, 0, NULL);
    node_set_output(node, 2, value_new(model->graph, "z"));
    model_verify(model, "growing");
    ASSERT_PRINTS(model, "y, _, z = Op(_, x, _, w)");
    node_truncate_inputs(node, 2);
    Declaration outputs[] = {declaration_for(value_named(model, "z"))};
    graph_set_outputs(model->graph, outputs, 1);
    model_verify(model, "shrinking");
    ASSERT_MODEL(model, "graph (x, w) { y, _, z = Op(_, x) return z }");
    cr_assert(use_count(model, "w") == 0 && use_count(model, "y") == 0);
    graph_set_outputs(model->graph, NULL, 0);
    cr_assert_eq(use_count(model, "z"), 0);
}

TEST(edit, removes_a_node_with_the_uses_of_its_subgraphs) {
    Model *model = parse(arena, BRANCHES);
    node_remove(producer_of(model, "y"));
    model_verify(model, "the edit");
    cr_assert(use_count(model, "a") == 1 && use_count(model, "c") == 0);
    ASSERT_MODEL(model, "graph (x, c) { a = Abs(x) z = Loop<body=graph l () { return x }>()"
                        "return z, a }");
}

TEST(edit, makes_names_that_no_scope_has) {
    Model *model = parse(arena, BRANCHES);
    cr_assert_str_eq(fresh_name(model, "new"), "new");
    Map made = {0};
    for (int i = 0; i < 100; i++) {
        const char *name = fresh_name(model, "d");
        cr_assert(!same(name, "d") && !map_get(&made, name), "'%s' is taken", name);
        map_put(arena, &made, name, model);
    }
}

TEST(edit, walks_nested_graphs_in_order) {
    Model *model = parse(arena, BRANCHES);
    Text seen = text_new(arena);
    FOR_GRAPHS(graph, model->graph)
        text_add(&seen, "%s ", graph->name);
    FOR_ALL_NODES(node, model->graph)
        text_add(&seen, "%s", node_label(node));
    FOR_ALL_NODES(node, producer_of(model, "b")->graph)
        text_add(&seen, " %s", node_label(node));
    cr_assert_str_eq(seen.chars, "main t tt te e l aybdfz b d");
    cr_assert_eq(node_ancestor_in(producer_of(model, "d"), model->graph), producer_of(model, "y"));
    cr_assert_null(node_ancestor_in(producer_of(model, "f"), producer_of(model, "b")->graph));
}

TEST(edit, walks_on_from_a_removed_node) {
    Model *model = parse(arena, BRANCHES);
    Text seen = text_new(arena);
    FOR_ALL_NODES(node, model->graph) {
        text_add(&seen, "%s", node_label(node));
        if (same(node_label(node), "b") || same(node_label(node), "f"))
            node_remove(node);
    }
    cr_assert_str_eq(seen.chars, "aybfz");
}

TEST(edit, sets_and_reads_attributes) {
    Model *model = parse(arena, "graph () { y = Op<a=1, mode=\"edge\", b=2.0>() return y }");
    Node *node = model->graph->first;
    cr_assert_eq(attr_choice(node, "mode", (const char *[]){"wrap", "edge", NULL}), 1);
    cr_assert_eq(attr_choice(node, "absent", (const char *[]){"wrap", "edge", NULL}), 0);
    ASSERT_FAILS("'mode' cannot be 'edge'", attr_choice(node, "mode", (const char *[]){"a", NULL}));
    ASSERT_FAILS("'b' holds a float, not an integer", attr_int(node, "b", 0));
    ASSERT_FAILS("'body' is missing", attr_graph(node, "body"));
    attr_set_ints(node, "a", (int64_t[]){3, 4}, 2);
    attr_remove(node, "mode");
    attr_set_string(node, "c", "new");
    ASSERT_PRINTS(model, "Op<a=[3, 4], b=2.0, c=\"new\">()");
}
