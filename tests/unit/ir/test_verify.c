#include "ir/edit.h"
#include "ir/schema.h"
#include "ir/verify.h"
#include "support.h"

static Model *healthy_model(Arena *arena) {
    return parse(arena, "graph (x) { w: fp32 = {1}  a = Add(x, w)"
                        "  y = If<g=graph () { b = Abs(a) return b }>(x)  z = Neg(y) return z }");
}

static void assert_broken(const Model *model, const char *words) {
    ASSERT_FAILS(words, model_verify(model, "a pass"));
    cr_assert_not_null(strstr(last_failure.message, "internal error after a pass: "));
    cr_assert_eq(last_failure.status, STATUS_INTERNAL);
}

TEST(verify, finds_uses_out_of_order_or_scope) {
    Model *model = healthy_model(arena);
    node_move(producer_of(model, "a"), producer_of(model, "y"));
    assert_broken(model, "node 'y' (If): node 'b' (Abs): 'a' is used before it is defined");

    model = healthy_model(arena);
    node_set_input(producer_of(model, "z"), 0, value_named(model, "b"));
    assert_broken(model, "'b' is out of scope");

    model = healthy_model(arena);
    node_remove(producer_of(model, "z"));
    assert_broken(model, "'z' is used before it is defined");
}

TEST(verify, finds_edits_that_went_around_the_editor) {
    Model *model = healthy_model(arena);
    producer_of(model, "z")->inputs[0].value = value_named(model, "x");
    assert_broken(model, "'y' lists a use that is not its own");

    model = healthy_model(arena);
    value_named(model, "y")->uses = NULL;
    assert_broken(model, "a use of 'y' is not in its list");

    model = healthy_model(arena);
    producer_of(model, "b")->graph->owner = producer_of(model, "a");
    assert_broken(model, "a subgraph has another owner");

    model = healthy_model(arena);
    model->graph->last = model->graph->first;
    assert_broken(model, "the list of nodes is broken at 'z'");

    model = healthy_model(arena);
    model->graph->outputs[0].value = value_named(model, "x");
    assert_broken(model, "output 0 is declared for another value");
}

TEST(verify, finds_values_with_conflicting_definitions) {
    Model *model = healthy_model(arena);
    node_set_output(producer_of(model, "a"), 1, value_named(model, "x"));
    assert_broken(model, "'x' is defined twice");

    model = healthy_model(arena);
    node_set_output(producer_of(model, "z"), 1, value_named(model, "a"));
    assert_broken(model, "output 0 has another producer");

    model = healthy_model(arena);
    value_named(model, "w")->type.dtype = DTYPE_F16;
    assert_broken(model, "'w' and its data differ in type");
}

static void verify_statement(Arena *arena, int opset, const char *statement) {
    const char *inputs = "x: fp32, h: fp16, b: bf16, i: int64, c: bool, s: seq(fp32), u";
    Model *model = parse(arena, arena_format(arena, "graph (%s) { %s return }", inputs, statement));
    Node *node = model->graph->first;
    node->schema = schema_find("", node->op_type, opset);
    cr_assert_not_null(node->schema);
    model_verify(model, "a pass");
}

TEST(verify, holds_nodes_to_their_schemas) {
    const char *legal[] = {
        "y: fp16 = Add(h, u)",      "y = MatMul(b, b)",
        "y = Clip(x, _, x)",        "y = Concat<axis=0>(i, i, i)",
        "y: fp16 = Cast<to=10>(x)", "y: fp32, z: fp16 = Loop<body=graph () { return }>(_, c, x, h)",
    };
    for (size_t i = 0; i < COUNT_OF(legal); i++)
        verify_statement(arena, 17, legal[i]);
    const char *illegal[][2] = {
        {"y = Add(x)", "input 1 is missing"},
        {"y = Add(_, x)", "input 0 is missing"},
        {"y = Abs(x, x)", "it has 2 inputs, but the operator takes at most 1"},
        {"_ = Abs(x)", "output 0 is missing"},
        {"y = Cast(x)", "attribute 'to' is missing"},
        {"y = Add(x, h)", "'x' is fp32 and 'h' is fp16, but they must have one type"},
        {"y: fp32 = Concat<axis=0>(h, h)", "must have one type"},
        {"y = Sqrt(i)", "'i' is int64, which version 13 of the operator does not take"},
        {"y = Abs(s)", "'s' is seq(fp32)"},
        {"y = Conv(b, b)", "'b' is bf16"},
    };
    for (size_t i = 0; i < COUNT_OF(illegal); i++)
        ASSERT_FAILS(illegal[i][1], verify_statement(arena, 17, illegal[i][0]));
    verify_statement(arena, 22, "y = Conv(b, b)");
    ASSERT_FAILS("'b' is bf16", verify_statement(arena, 12, "y = MatMul(b, b)"));
}

TEST(verify, takes_the_schema_in_force) {
    cr_assert_eq(schema_find("", "Softmax", 12)->since, 11);
    cr_assert_eq(schema_find("", "Softmax", 13)->since, 13);
    cr_assert_null(schema_find("", "Gelu", 19));
    cr_assert(schema_is_presumed(schema_find("", "LayerNormalization", 16), 16));
    cr_assert(!schema_is_presumed(schema_find("", "LayerNormalization", 17), 17));
    cr_assert_null(schema_find("ai.onnx.ml", "Softmax", 13));
}
