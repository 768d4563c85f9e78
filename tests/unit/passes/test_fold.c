// Constant folding, dead code and frozen defaults.
#include "passes/passes.h"
#include "support.h"

static Model *typed(Arena *arena, const char *source) {
    Model *model = parse(arena, source);
    pass_infer(model);
    return model;
}

static Model *folded(Arena *arena, const char *source) {
    Model *model = typed(arena, source);
    pass_fold(model);
    return model;
}

TEST(dead_code, goes_through_chains_and_subgraphs) {
    Model *model = typed(arena, "opset 26 graph (x: fp32[2], go: bool[], spare: fp32[1]) {"
                                "  w: fp32[2] = {1, 2}  a = Add(x, w)  b = Neg(a)"
                                "  y = If<then_branch=graph () { c = Abs(b) d = Neg(x) return d },"
                                "         else_branch=graph () { e = Abs(x) return e }>(go)"
                                "  return y }");
    pass_remove_dead_code(model);
    ASSERT_MODEL(model, "opset 26 graph (x: fp32[2], go: bool[], spare: fp32[1]) {"
                        "  y: fp32 = If<then_branch=graph () { d: fp32 = Neg(x) return d },"
                        "               else_branch=graph () { e: fp32 = Abs(x) return e }>(go)"
                        "  return y }");
}

TEST(fold, leaves_only_the_last_of_a_chain) {
    Model *model = folded(arena, "opset 26 graph (x: fp32[2]) { w: int64[2] = {1, 2}"
                                 "  c = Constant<value_ints=[10, 20]>()  a = Add(w, c)"
                                 "  b = Identity(a)  d = CastLike(b, x)  y = Mul(x, d) return y }");
    ASSERT_MODEL(model, "opset 26 graph (x: fp32[2]) { d: fp32[2] = {11, 22}"
                        "  y: fp32 = Mul(x, d) return y }");
}

TEST(fold, spares_the_random_the_huge_the_failing_and_defaults) {
    Model *model = folded(arena, "opset 26 graph (d: fp32[1]) { d: fp32[1] = {1}  w: fp32[1] = {2}"
                                 "  big: int64[2] = {4096, 4096}  r = RandomUniformLike(w)"
                                 "  h = Expand(w, big)  f = Gather(w, big)  n = Neg(d)"
                                 "  return r, h, f, n }");
    const char *names[] = {"r", "h", "f", "n"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_assert_not_null(value_named(model, names[i])->producer, "%s", names[i]);
}

TEST(fold, shares_a_weight_with_its_views_and_casts) {
    Model *model = typed(arena, "opset 26 graph () { w: fp16[2,3] = {1, 2, 3, 4, 5, 6}"
                                "  s: int64[1] = {6}  a = Identity(w)  b = Cast<to=1>(a)"
                                "  c = Reshape(b, s)  t = Transpose(b)  return c, t }");
    const Literal *weight = value_named(model, "w")->initializer;
    pass_fold(model);
    const Literal *view = value_named(model, "c")->initializer;
    cr_assert(view->bytes.data == weight->bytes.data && view->rank == 1);
    const Literal *transposed = value_named(model, "t")->initializer;
    cr_assert(literal_is_widened(view) && literal_is_widened(transposed));
    cr_assert_arr_eq(literal_elements(arena, transposed), ((float[]){1, 4, 2, 5, 3, 6}),
                     6 * sizeof(float));
}

TEST(fold, keeps_a_rounding_between_casts) {
    Model *model = folded(arena, "opset 26 graph () { w: fp32[2] = {2049, 70000}"
                                 "  a = Cast<to=10>(w)  b = Cast<to=1>(a)  return b }");
    const float *values = literal_elements(arena, value_named(model, "b")->initializer);
    cr_assert(values[0] == 2048 && values[1] > 1e38f);
}

TEST(freeze_defaults, keeps_defaults_unless_the_file_lists_its_weights) {
    const struct {
        int ir_version;
        const char *dims;
        size_t inputs;
    } cases[] = {{8, "2000", 3}, {3, "2", 1}, {8, "16,16", 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *source = arena_format(arena,
                                          "ir %d opset 8 graph (a: fp32, x: fp32, w: fp32) {"
                                          "  a: fp32[1] = {1}  w: fp32[%s] = {1}"
                                          "  y = Sum(x, a, w) return y }",
                                          cases[i].ir_version, cases[i].dims);
        Model *model = typed(arena, source);
        pass_freeze_defaults(model);
        cr_assert_eq(model->graph->inputs.count, cases[i].inputs);
    }
}
