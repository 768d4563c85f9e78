#include "ir/attribute.h"
#include "ir/clone.h"
#include "ir/edit.h"
#include "ir/verify.h"
#include "support.h"

static const char MODEL[] = "ir 9 opset 17 opset local 1 graph net (x: fp32[N], w: fp32[2]) {"
                            "  w: fp32[2] = {1, 2}"
                            "  h: fp16[N], _ = local::F:fast<k=[1]>(x, _, w) @call"
                            "  y = Loop<body=graph (i) { a = Add(h, i) return a, w }>(x)"
                            "  return y: fp32[N], x }"
                            "function local::F:fast<g=graph () { c = Op() return c }> (v) {"
                            "  r = Op<k: ints = $k>(v) return r }";

TEST(clone, copies_everything_and_shares_no_edges) {
    Model *original = parse(arena, MODEL);
    Model *copy = model_clone(arena, original);
    model_verify(copy, "cloning");
    ASSERT_MODEL(copy, MODEL);
    cr_assert_eq(value_named(copy, "w")->initializer, value_named(original, "w")->initializer);
    cr_assert_str_neq(fresh_name(copy, "a"), "a");

    value_replace_uses(value_named(copy, "h"), value_named(copy, "x"));
    attr_set_int(producer_of(copy, "h"), "k", 2);
    node_remove(producer_of(copy, "h"));
    node_truncate_inputs(copy->functions.items[0].body->first, 0);
    copy->opsets.items[0].version = 18;
    copy->functions.items[0].opsets.items[0].version = 18;
    reserve_name(copy, "spare");
    model_verify(original, "editing a copy");
    ASSERT_MODEL(original, MODEL);
    cr_assert_str_eq(fresh_name(original, "spare"), "spare");
}

TEST(clone, renames_nodes_that_it_copies_into_another_graph) {
    Model *model = parse(arena, "graph (x) { y = Abs(x) return y } function F (v) {"
                                "  a = Neg(v) @negate  r = If<g=graph () { b = Op(a) return b }>()"
                                "  return r }");
    const Graph *body = model->functions.items[0].body;
    Cloner cloner = {NEW_ARRAY(arena, Value *, model->value_count), "f/"};
    cloner.copies[body->inputs.items[0].value->id] = value_named(model, "y");
    const Node *last = clone_nodes(&cloner, body, model->graph, model->graph->last);
    model_verify(model, "cloning");
    cr_assert_eq(last, producer_of(model, "f/r"));
    ASSERT_PRINTS(model, "f/a = Neg(y) @f/negate");
    ASSERT_PRINTS(model, "f/b = Op(f/a)");
}
