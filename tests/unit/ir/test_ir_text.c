#include "ir/attribute.h"
#include "ir/edit.h"
#include "support.h"

static void assert_round_trip(Arena *arena, const char *source) {
    cr_assert_str_eq(model_to_text(arena, parse(arena, source)), source);
}

static const char *graph_with(Arena *arena, const char *statement) {
    return arena_format(arena, "opset 17\ngraph (x) {\n  %s\n  return x\n}\n", statement);
}

TEST(ir_text, builds_the_graph_that_it_describes) {
    Model *model = parse(arena, "opset 17  graph (x: fp32[N,32,?]) {  # a comment\n"
                                "w: fp32[32,32] = {0.5, -0.25}  h = MatMul(x, w) @project"
                                "  y = Softmax<axis=-1>(h)  return y }");
    cr_assert_eq(model->ir_version, 8);
    cr_assert_eq(opset_version(&model->opsets, ""), 17);
    const Declaration *x = &model->graph->inputs.items[0];
    cr_assert(x->value->is_input && x->value->type.dtype == DTYPE_F32 && x->rank == 3);
    cr_assert_str_eq(x->dims[0].symbol, "N");
    cr_assert(x->dims[1].size == 32 && x->dims[2].size < 0 && !x->dims[2].symbol);

    const Literal *w = value_named(model, "w")->initializer;
    const float *weights = literal_elements(arena, w);
    cr_assert_eq(w->count, 1024);
    cr_assert(weights[0] == 0.5F && weights[1022] == 0.5F && weights[1023] == -0.25F);

    const Node *product = model->graph->first, *softmax = model->graph->last;
    cr_assert(node_is(product, "MatMul") && same(product->name, "project"));
    cr_assert_eq(node_input(product, 0), x->value);
    cr_assert_eq(node_input(softmax, 0), product->outputs[0]);
    cr_assert_eq(attr_int(softmax, "axis", 0), -1);
    cr_assert_eq(model->graph->outputs[0].value, softmax->outputs[0]);
}

TEST(ir_text, round_trips_graphs_and_functions) {
    assert_round_trip(arena, "ir 10\n"
                             "opset 17\n"
                             "opset com.example 1\n"
                             "graph net (x: fp32[N,\"N + 1\",?], go: bool[], scale: fp32[1]) {\n"
                             "  scale: fp32[1] = {2}\n"
                             "  h: fp16[N,4] = com.example::Leak:fast<slope=0.1>(x) @/block.0/a\n"
                             "  y = If<then_branch=graph () {\n"
                             "    a = Mul(h, scale)\n"
                             "    return a: fp32\n"
                             "  }, else_branch=graph other () {\n"
                             "    return h\n"
                             "  }>(go)\n"
                             "  return y: fp32[N,4], x\n"
                             "}\n"
                             "function com.example::Leak:fast<slope=0.5> opset 16 (v) {\n"
                             "  r = LeakyRelu<alpha: float = $slope>(v)\n"
                             "  return r\n"
                             "}\n"
                             "function com.example::Nothing () {\n"
                             "  return\n"
                             "}\n");
}

TEST(ir_text, round_trips_every_kind_of_statement) {
    const char *statements[] = {
        "_, mask, _ = Op(_, x, _)",
        "= Print()",
        "\"_\", \"return\", \"1\", \"\", inf, returns = \"sparse\"(x) @\"a b\"",
        "\"onnx::Add \\\"\\\\\\x0a\\xc3\\xa9\" = Op(x)",
        "a: seq(fp16), b: optional(int8), c: optional(seq(bf16)), d: other, e: unknown[2] = Op(x)",
        "y = Op<a=-9223372036854775808, b=1.0, c=1e-05, d=-inf, e=nan, f=-0.0, g=1e+10>(x)",
        "y = Op<a=[1, 2], b=[1.0, 0.1], c=\"\", d=[\"a\\x00b\", \"#\"], e=type seq(fp32)>(x)",
        "y = Op<a: ints = [], b: types = [], c: undefined = [], d: graphs = $bodies>(x)",
        "y = Op<a=int64[] {3}, b=[fp32[1] {1}, bool[2] {0, 1}]>(x)",
        "y = Op<a=fp32[9] sparse(fp32[1] {0.5}, int64[1] {4})>(x)",
        "y = Op<a=[graph () {\n    return x\n  }, graph (i) {\n    return i\n  }]>(x)",
        "w: fp32[2,2] = sparse(fp32[1] {7}, int64[1,2] {1, 0})",
        "w: fp32[4] = {3.4028235e+38, 1e-45, 0.33333334, 100}",
        "w: fp64[2] = {0.1, 0.30000000000000004}",
        "w: fp16[3] = {65504, 0.1, 6e-08}",
        "w: bf16[2] = {0.334, -inf}",
        "w: int8[2] = {-128, 127}",
        "w: uint64[1] = {18446744073709551615}",
        "w: int32[2,0] = {}",
        "w: int64[3] = {1, 1, 1}",
        "w: int16[3000] = {1, 2, 1}",
        "w: string[2] = {...}",
        "w: int4[3] = {...}",
    };
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        assert_round_trip(arena, graph_with(arena, statements[i]));
}

TEST(ir_text, infers_an_attributes_kind) {
    Model *model = parse(arena, graph_with(arena, "y = Op<a=[1, 2.5], b: float = 3, c=[4]>(x)"));
    const Node *node = model->graph->first;
    cr_assert(attr_floats(node, "a").items[0] == 1 && attr_floats(node, "a").items[1] == 2.5F);
    cr_assert_eq(attr_float(node, "b", 0), 3);
    cr_assert_eq(attr_ints(node, "c").items[0], 4);
}

TEST(ir_text, elides_a_tensor_that_stops_repeating) {
    enum { COUNT = 2050 };
    for (int odd_one = COUNT - 4; odd_one < COUNT; odd_one++) {
        Model *model = parse(arena, "opset 17 graph () { return }");
        float *values = NEW_ARRAY(arena, float, COUNT);
        values[odd_one] = 1;
        const Literal *wide = literal_new(arena, DTYPE_F32, 1, (int64_t[]){COUNT}, values);
        graph_add_initializer(model->graph, value_new(model->graph, "w"),
                              literal_retyped(arena, wide, DTYPE_F16));
        ASSERT_PRINTS(model, "w: fp16[2050] = {0, 0, 0, 0, ...}");
        ASSERT_PRINTS(parse(arena, model_to_text(arena, model)), "w: fp16[2050] = {0}");
    }
}

TEST(ir_text, shows_a_values_type_over_the_declared_one) {
    Model *model = parse(arena, "opset 17 graph (x: fp32[2]) { y = Abs(x) return y: fp32[2] }");
    value_named(model, "x")->type.dtype = DTYPE_F16;
    value_named(model, "y")->type = tensor_type(DTYPE_F16);
    ASSERT_MODEL(model, "opset 17 graph (x: fp16[2]) { y: fp16 = Abs(x) return y: fp16[2] }");
}

TEST(ir_text, binds_a_name_to_the_nearest_graph) {
    Model *model = parse(arena, graph_with(arena, "y = Loop<body=graph (x) { return x }>(x)"));
    const Graph *body = attr_graph(model->graph->first, "body");
    cr_assert_eq(body->outputs[0].value->graph, body);
    cr_assert_eq(node_input(model->graph->first, 0)->graph, model->graph);
}

TEST(ir_text, reports_the_line_and_the_cause) {
    const char *cases[][2] = {
        {"y = Relu(z)", "line 3: 'z' is not defined"},
        {"y = If<a=graph () { b = Abs(x) return b }>()\nz = Abs(b)", "line 4: 'b' is not defined"},
        {"x = Relu(\nx)", "line 3: 'x' is defined twice"},
        {"y = Relu(x", "line 4: expected ',' or ')' at \"return x\""},
        {"y = Relu(x: fp32)", "line 3: the type of 'x' belongs where it is defined"},
        {"y: float = Relu(x)", "line 3: expected a type at \"float"},
        {"y = Op<a=1, a=2>()", "attribute 'a' is given twice"},
        {"y = Op<a=[]>()", "an empty list must state its kind"},
        {"y = Op<a=$b>()", "a reference must state its kind"},
        {"y = Op<a=[1, \"b\"]>()", "is of kind ints, but holds a value of kind string"},
        {"y = Op<a: int = []>()", "must not be a list"},
        {"y = Op<a=\"b>()", "line 3: a string has no closing quote"},
        {"y = Op<a=\"\\q\">()", "\\xNN"},
        {"w = {1}", "values need a tensor type"},
        {"v, w: fp32 = {1}", "an initializer has one name"},
        {"w: fp32[N] = {1}", "needs a size for dimension 0"},
        {"w: fp32[1] = {1, 2}", "more values than the tensor's 1"},
        {"w: fp32[1] = {}", "needs at least one value"},
        {"w: int8[1] = {128}", "128 does not fit int8"},
        {"w: uint8[1] = {-1}", "-1 does not fit uint8"},
        {"w: uint64[1] = {18446744073709551616}", "does not fit uint64"},
        {"w: int32[1] = {1.5}", "expected an integer"},
        {"w: int4[1] = {1}", "int4 elements cannot be spelled out"},
        {"}", "expected 'return'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ASSERT_FAILS(cases[i][1], model_from_text(arena, graph_with(arena, cases[i][0])));
    ASSERT_FAILS("expected 'function' or the end", model_from_text(arena, "graph () { return } x"));
}

TEST(ir_text, fails_wherever_the_text_is_cut) {
    const char *source = graph_with(arena, "w: fp32[2] = {1, 2} y: seq(fp32) = a::B<c=[1.0], "
                                           "d=\"\\x41\", e=graph () { return w }>(x, _) @n");
    for (size_t length = 0; length < strlen(source) - 1; length++)
        ASSERT_FAILS("line ", model_from_text(arena, arena_string(arena, source, length)));
}

TEST(ir_text, bounds_the_nesting) {
    Text source = text_new(arena);
    for (int i = 0; i < 1000; i++)
        text_add(&source, "graph () { = Op<a=");
    ASSERT_FAILS("nested more than", model_from_text(arena, source.chars));
}
