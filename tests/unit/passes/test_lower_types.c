#include "passes/passes.h"
#include "support.h"

// Each node as "Op(input types)output type", after the runtime's passes.
static const char *lowered(Arena *arena, HalfStorage storage, const char *source) {
    Model *model = parse(arena, source);
    pass_infer(model);
    pass_fold(model);
    pass_lower_types(model, storage, storage == HALVES_STORED, true);
    pass_fold(model);
    Text text = text_new(arena);
    FOR_ALL_NODES(node, model->graph) {
        text_add(&text, "%s%s(", text.length ? " " : "", node->op_type);
        for (size_t i = 0; i < node->input_count; i++)
            text_add(&text, "%s%s", i ? "," : "", dtype_name(node_input(node, i)->type.dtype));
        text_add(&text, ")%s", dtype_name(node->outputs[0]->type.dtype));
        if (node->arithmetic)
            text_add(&text, " in %s", dtype_name(node->arithmetic));
    }
    return text.chars;
}

static const char CHAIN[] = "opset 26 graph (x: fp32[2,2]) { b: fp16[2] = {1, 2}"
                            "  h = Cast<to=10>(x)  a = Add(h, b)  t = Transpose(a)  y = Mul(t, t)"
                            "  s = Shape(a)  return y, s }";

TEST(lower_types, rounds_every_half_when_strict) {
    cr_assert_str_eq(lowered(arena, HALVES_ROUNDED, CHAIN),
                     "Cast(fp32)fp16 Cast(fp16)fp32 Add(fp32,fp32)fp32 Cast(fp32)fp16 "
                     "Transpose(fp16)fp16 Cast(fp16)fp32 Mul(fp32,fp32)fp32 Cast(fp32)fp16 "
                     "Shape(fp16)int64");
}

TEST(lower_types, otherwise_rounds_only_a_half_output) {
    cr_assert_str_eq(lowered(arena, HALVES_WIDENED, CHAIN),
                     "Add(fp32,fp32)fp32 Transpose(fp32)fp32 Mul(fp32,fp32)fp32 Cast(fp32)fp16 "
                     "Shape(fp32)int64");
}

TEST(lower_types, leaves_large_weights_and_tables_half) {
    const char *expected = "Gather(fp16,int64)fp16 Cast(fp16)fp32 MatMul(fp32,fp16)fp32 "
                           "MatMul(fp32,fp32)fp32";
    cr_assert_str_eq(lowered(arena, HALVES_WIDENED,
                             "opset 26 graph (i: int64[2]) { w: fp16[64,32] = {1}"
                             "  small: fp16[64,2] = {1}  e = Gather(w, i)  t = Transpose(w)"
                             "  a = MatMul(e, t)  b = MatMul(a, small)  y = Cast<to=1>(b)"
                             "  return y }"),
                     expected);
    cr_assert_str_eq(lowered(arena, HALVES_ROUNDED,
                             "opset 26 graph (i: int64[2]) { w: fp16[64,32] = {1}"
                             "  small: fp32[64,2] = {1}  f = Cast<to=1>(w)  e = Gather(f, i)"
                             "  t = Transpose(f)  a = MatMul(e, t)  y = MatMul(a, small)"
                             "  return y }"),
                     expected);
}

TEST(lower_types, casts_a_captured_value_once_outside) {
    cr_assert_str_eq(lowered(arena, HALVES_WIDENED,
                             "opset 26 graph (x: bf16[2], go: bool[]) {"
                             "  y = If<then_branch=graph () { a = Neg(x) return a },"
                             "         else_branch=graph () { b = Abs(x) return b }>(go)"
                             "  return y }"),
                     "Cast(bf16)fp32 If(bool)bf16 Neg(fp32)fp32 Cast(fp32)bf16 Abs(fp32)fp32 "
                     "Cast(fp32)bf16");
}

TEST(lower_types, stores_halves_wherever_both_ends_take_them) {
    cr_assert_str_eq(lowered(arena, HALVES_STORED,
                             "opset 26 graph (x: bf16[2,2]) { f = Cast<to=1>(x)  t = Transpose(f)"
                             "  s = Softmax(t)  u = Transpose(s)  h = Cast<to=16>(u)  d = Det(h)"
                             "  return d }"),
                     "Transpose(bf16)bf16 Softmax(bf16)bf16 Transpose(bf16)bf16 Cast(bf16)fp32 "
                     "Det(fp32)fp32 Cast(fp32)bf16");
}

TEST(lower_types, never_rounds_for_a_reader_in_fp32) {
    cr_assert_str_eq(lowered(arena, HALVES_STORED,
                             "opset 26 graph (x: fp32[2]) { s = Softmax(x)  h = Cast<to=16>(s)"
                             "  a = Neg(h)  b = Abs(s)  return a, b }"),
                     "Softmax(fp32)fp32 Cast(fp32)bf16 Neg(bf16)bf16 Abs(fp32)fp32");
}

TEST(lower_types, only_a_half_product_multiplies_halves) {
    cr_assert_str_eq(lowered(arena, HALVES_STORED,
                             "opset 26 graph (x: bf16[1,1,2,2]) { a = Attention(x, x, x)"
                             "  f = Cast<to=1>(a)  b = Attention(f, f, f)  return b }"),
                     "Attention(bf16,bf16,bf16)bf16 in bf16 Attention(bf16,bf16,bf16)fp32");
}
