#include "support.h"

#include "ir/verify.h"
#include "passes/passes.h"

static Model *typed(Arena *arena, const char *source) {
    Model *model = parse(arena, source);
    pass_inline(model);
    pass_infer(model);
    model_verify(model, "inference");
    return model;
}

TEST(infer, types_flow_backwards_around_an_unknown_operator) {
    Model *model = typed(arena, "opset 17 opset other 1 graph (x: int64[2]) { c: fp64[] = {1}"
                                "  a = other::Magic(x)  b = Relu(a)  y = Add(b, c)"
                                "  lost = other::Magic(x)  return y }");
    cr_assert_eq(value_named(model, "a")->type.dtype, DTYPE_F64);
    cr_assert_eq(value_named(model, "a")->type.container, CONTAINER_TENSOR);
    cr_assert_eq(value_named(model, "lost")->type.dtype, DTYPE_UNKNOWN);
}

TEST(infer, value_info_fills_gaps_but_loses_to_facts) {
    Model *model = typed(arena, "opset 17 opset other 1 graph (x: fp32[2]) {"
                                "  stale: fp16[2] = Relu(x)  told: int32[2] = other::Magic(stale)"
                                "  return stale }");
    cr_assert_eq(value_named(model, "stale")->type.dtype, DTYPE_F32);
    cr_assert_eq(value_named(model, "told")->type.dtype, DTYPE_I32);
}

TEST(infer, containers_follow_their_operands) {
    Model *model = typed(arena, "opset 18 graph (x: fp32[2]) { items = SequenceConstruct(x)"
                                "  maybe = Optional(items)  same = Identity(maybe)"
                                "  back = OptionalGetElement(same)  return back }");
    cr_assert_eq(value_named(model, "same")->type.container, CONTAINER_OPTIONAL_SEQUENCE);
    cr_assert_eq(value_named(model, "back")->type.container, CONTAINER_SEQUENCE);
    cr_assert_eq(value_named(model, "back")->type.dtype, DTYPE_F32);
}

TEST(infer, an_invalid_model_is_rejected_at_its_node) {
    ASSERT_FAILS("node 'sum' (Add): 'x' is fp32 and 'n' is int64",
                 typed(arena, "opset 17 graph (x: fp32[], n: int64[]) {"
                              "  y = Add(x, n) @sum  return y }"));
    ASSERT_FAILS("node 'y' (Sqrt): 'n' is int64",
                 typed(arena, "opset 17 graph (n: int64[]) { y = Sqrt(n)  return y }"));
    ASSERT_FAILS("input 1 is missing",
                 typed(arena, "opset 17 graph (x: fp32[]) { y = Add(x)  return y }"));
    ASSERT_FAILS("attribute 'to' is missing",
                 typed(arena, "opset 17 graph (x: fp32[]) { y = Cast(x)  return y }"));
    ASSERT_FAILS("output 'y' is declared as int64",
                 typed(arena, "opset 17 graph (x: fp32[]) { y = Relu(x)  return y: int64[] }"));
    ASSERT_FAILS("its body has 1 inputs",
                 typed(arena,
                       "opset 17 graph (n: int64[]) {"
                       "  y = Loop<body=graph (i: int64[]) { return i }>(n, _)  return y }"));
}

TEST(inline, arguments_defaults_and_omitted_inputs_reach_the_body) {
    Model *model = typed(arena, "opset 17 opset local 1 graph (x: fp32[2]) {"
                                "  a, echo = local::Leak<slope=0.25>(x) @one"
                                "  b = local::Leak(a) @two  return b, echo }"
                                "function local::Leak<slope=0.5> (v, low) {"
                                "  c = Clip(v, low)  r = LeakyRelu<alpha: float = $slope>(c)"
                                "  return r, v }");
    ASSERT_MODEL(model, "opset 17 opset local 1 graph (x: fp32[2]) {"
                        "  \"one/c\": fp32 = Clip(x, _)  a: fp32 = LeakyRelu<alpha=0.25>(\"one/c\")"
                        "  echo: fp32 = Identity(x)"
                        "  \"two/c\": fp32 = Clip(a, _)  b: fp32 = LeakyRelu<alpha=0.5>(\"two/c\")"
                        "  return b, echo }");
}

TEST(inline, recursion_is_an_error) {
    ASSERT_FAILS("calls itself",
                 typed(arena,
                       "opset 17 opset local 1 graph (x: fp32[]) { y = local::F(x) return y }"
                       "function local::F (v) { r = local::G(v)  return r }"
                       "function local::G (v) { r = local::F(v)  return r }"));
}
