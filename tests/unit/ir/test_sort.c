#include "ir/edit.h"
#include "ir/verify.h"
#include "support.h"

static const char *sorted_order(Arena *arena, const char *source) {
    Model *model = model_from_text(arena, source);
    graph_sort(model->graph);
    model_verify(model, "sorting");
    Text order = text_new(arena);
    FOR_NODES(node, model->graph)
        text_add(&order, "%s", node_label(node));
    return order.chars;
}

TEST(sort, leaves_a_sorted_graph_as_it_is) {
    cr_assert_str_eq(sorted_order(arena, "graph () { return }"), "");
    cr_assert_str_eq(sorted_order(arena, "graph (x) { c = Op(x) a = Op() d = Op(a) b = Op(d, c)"
                                         "e = Op(_) return b }"),
                     "cadbe");
}

TEST(sort, puts_producers_before_users_and_their_subgraphs) {
    cr_assert_str_eq(sorted_order(arena, "graph (x) { c = Op(b, a) _, b = Op(a, a) a = Op(x)"
                                         "return c }"),
                     "abc");
    cr_assert_str_eq(sorted_order(arena,
                                  "graph (x) { y = If<t=graph () { i = Op(a) return i },"
                                  "e=graph () { return b }>(x) a = Op() b = Op() return y }"),
                     "aby");
}

TEST(sort, names_a_node_on_the_cycle) {
    ASSERT_FAILS("node 'a' (Op): it depends on its own result",
                 sorted_order(arena, "graph () { a = Op(a) return }"));
    ASSERT_FAILS("node 'a' (Op)",
                 sorted_order(arena, "graph () { y = Op(a) a = Op(b) b = Op(a) return y }"));
    ASSERT_FAILS("has a cycle",
                 sorted_order(arena, "graph () { y = If<t=graph () { return y }>() return y }"));
}

TEST(sort, orders_a_long_shuffled_chain) {
    enum { LENGTH = 100000, STRIDE = 7919 };
    Text source = text_new(arena);
    text_add(&source, "graph (v0) {");
    for (int64_t i = 0; i < LENGTH; i++) {
        int link = (int)(LENGTH - i * STRIDE % LENGTH);
        text_add(&source, " v%d = Op(v%d)", link, link - 1);
    }
    text_add(&source, " return }");
    Model *model = model_from_text(arena, source.chars);
    graph_sort(model->graph);
    model_verify(model, "sorting");
    cr_assert_str_eq(node_label(model->graph->last), "v100000");
}
