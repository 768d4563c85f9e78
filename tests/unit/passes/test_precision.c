#include "support.h"

#include <math.h>
#include <stdlib.h>

#include "ir/verify.h"
#include "ops/random/generator.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "passes/weights/tables.h"

static Plan *decide(Arena *arena, const char *source, const Policy *policy) {
    Model *model = parse(arena, source);
    pass_inline(model);
    pass_infer(model);
    Plan *plan = plan_new(arena, model, policy ? policy : &DEFAULT_POLICY);
    plan_decide(plan, &(Progress){0});
    return plan;
}

static Model *convert(Arena *arena, const char *source, const Policy *policy) {
    Plan *plan = decide(arena, source, policy);
    plan_apply(plan);
    model_verify(plan->model, "the precision pass");
    return plan->model;
}

static const Slot *slot_of(const Plan *plan, const char *value) {
    return plan->definitions[value_named(plan->model, value)->id];
}

#define ASSERT_CAUSE(plan, value, expected)                                                        \
    cr_assert_str_eq(cause_name(slot_of(plan, value)->cause), expected)

TEST(precision, an_output_keeps_its_name_and_type) {
    Model *model = convert(arena,
                           "opset 17 graph (x: fp32[1,2]) { w: fp32[2,2] = {0.5}"
                           "  y = MatMul(x, w)  return y: fp32[1,2] }",
                           NULL);
    ASSERT_MODEL(model, "opset 17 graph (x: fp32[1,2]) { w: fp16[2,2] = {0.5}"
                        "  x_fp16: fp16 = Cast<to=10>(x)  y_fp16: fp16 = MatMul(x_fp16, w)"
                        "  y: fp32 = Cast<to=1>(y_fp16)  return y: fp32[1,2] }");
}

TEST(precision, a_follower_goes_half_only_to_save_a_cast) {
    Plan *plan = decide(arena,
                        "opset 17 graph (x: fp32[2,2]) { a = MatMul(x, x)  between = Relu(a)"
                        "  b = MatMul(between, a)  tie = Relu(b)  y = Softmax(tie) return y }",
                        NULL);
    ASSERT_CAUSE(plan, "between", "saves-cast");
    ASSERT_CAUSE(plan, "tie", "saves-no-cast");
    ASSERT_CAUSE(plan, "y", "deny-list");
}

TEST(precision, a_captured_value_is_cast_outside_the_loop) {
    Model *model = convert(arena,
                           "opset 17 graph (x: fp32[2,2], n: int64[]) {"
                           "  y = Loop<body=graph (i: int64[], go: bool[]) {"
                           "    p = MatMul(x, x)  return go, p }>(n, _)  return y }",
                           NULL);
    cr_assert_eq(value_named(model, "x_fp16")->graph, model->graph);
    cr_assert_eq(value_named(model, "p")->type.dtype, DTYPE_F16);
}

TEST(precision, a_shared_constant_is_copied_if_small_and_cast_if_large) {
    Model *model = convert(arena,
                           "opset 17 graph (x: fp32[32,32]) {"
                           "  small: fp32[32,2] = {0.1}  large: fp32[32,32] = {0.1}"
                           "  a = MatMul(x, small)  b = Exp(small)  c = MatMul(x, large)"
                           "  d = Exp(large)  return a, b, c, d }",
                           NULL);
    cr_assert_eq(value_named(model, "small")->type.dtype, DTYPE_F16);
    ASSERT_PRINTS(model, "small_fp32: fp32 = Constant<value=fp32[32,2] {0.1}>()");
    cr_assert_eq(value_named(model, "large")->type.dtype, DTYPE_F32);
    cr_assert(node_is(producer_of(model, "large_fp16"), "Cast"));
}

static Cause cause_beside(Arena *arena, const char *op, const char *constant, DType half) {
    Policy policy = DEFAULT_POLICY;
    policy.half = half;
    const char *source = arena_format(arena,
                                      "opset 17 graph (x: fp32[2,2]) { c: %s  a = MatMul(x, x)"
                                      "  b = %s(a, c)  y = MatMul(b, b)  return y }",
                                      constant, op);
    return slot_of(decide(arena, source, &policy), "b")->cause;
}

TEST(precision, constants_are_judged_at_the_limits_of_each_type) {
    static const struct {
        const char *op, *constant;
        Cause fp16, bf16;
    } CASES[] = {
        {"Mul", "fp32[] = {65504}", CAUSE_SAVES_CAST, CAUSE_SAVES_CAST},
        {"Mul", "fp32[] = {65505}", CAUSE_OVERFLOW, CAUSE_SAVES_CAST},
        {"Add", "fp32[2] = {1, -3.4028234e38}", CAUSE_OVERFLOW, CAUSE_OVERFLOW},
        {"Add", "fp32[2] = {1, -inf}", CAUSE_SAVES_CAST, CAUSE_SAVES_CAST},
        {"Mul", "fp32[2] = {1e-6, 3e-7}", CAUSE_UNDERFLOW, CAUSE_SAVES_CAST},
        {"Mul", "fp32[2] = {1e-30}", CAUSE_UNDERFLOW, CAUSE_SAVES_CAST},
        {"Mul", "fp32[2] = {1e-42}", CAUSE_UNDERFLOW, CAUSE_UNDERFLOW},
        {"Mul", "fp32[2] = {1, 1e-9}", CAUSE_SAVES_CAST, CAUSE_SAVES_CAST},
        {"Div", "fp32[2] = {1, 1e-9}", CAUSE_UNDERFLOW, CAUSE_SAVES_CAST},
        {"Add", "fp32[2] = {1e-9}", CAUSE_SAVES_CAST, CAUSE_SAVES_CAST}, // a bias
        {"Add", "fp32[] = {1e-9}", CAUSE_UNDERFLOW, CAUSE_SAVES_CAST},   // an epsilon
        {"Mul", "fp32[] = {-0.999}", CAUSE_NEAR_ONE, CAUSE_NEAR_ONE},
        {"Mul", "fp32[] = {0.995}", CAUSE_SAVES_CAST, CAUSE_NEAR_ONE},
        {"Mul", "fp32[] = {1}", CAUSE_SAVES_CAST, CAUSE_SAVES_CAST},
        {"Mul", "fp32[] = {0}", CAUSE_SAVES_CAST, CAUSE_SAVES_CAST},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        const char *op = CASES[i].op, *constant = CASES[i].constant;
        cr_expect_eq(cause_beside(arena, op, constant, DTYPE_F16), CASES[i].fp16, "%s", constant);
        cr_expect_eq(cause_beside(arena, op, constant, DTYPE_BF16), CASES[i].bf16, "%s", constant);
    }
}

TEST(precision, a_mask_spreads_up_to_a_saturating_node_and_a_tiny_value_does_not) {
    Plan *plan = decide(arena,
                        "opset 17 graph (x: fp32[2,2]) { big: fp32[] = {-1e9} tiny: fp32[] = {1e-9}"
                        "  a = MatMul(x, x)  masked = Mul(a, big)  carried = Add(masked, a)"
                        "  bounded = Tanh(carried)  after = Mul(bounded, a)"
                        "  faint = Mul(a, tiny)  next = Add(faint, a)"
                        "  y = MatMul(after, next)  return y }",
                        NULL);
    ASSERT_CAUSE(plan, "masked", "overflow");
    ASSERT_CAUSE(plan, "carried", "mask");
    ASSERT_CAUSE(plan, "faint", "underflow");
    cr_assert_not(cause_is_protection(slot_of(plan, "after")->cause));
    cr_assert_not(cause_is_protection(slot_of(plan, "next")->cause));
}

TEST(precision, the_walk_back_from_an_index_stops_at_a_learned_layer) {
    Plan *plan =
        decide(arena,
               arena_format(arena,
                            "opset 17 graph (x: fp32[16,16], n: int32[16]) { w: fp32[16,16] = %s"
                            "  learned = MatMul(x, w)  product = MatMul(learned, x)"
                            "  i = Cast<to=7>(product)  wide = Cast<to=1>(n)  y = MatMul(wide, w)"
                            "  return i, y }",
                            noise_text(arena, 256)),
               NULL);
    ASSERT_CAUSE(plan, "product", "index");
    ASSERT_CAUSE(plan, "learned", "allow-list");
    ASSERT_CAUSE(plan, "wide", "wide-integer");
}

// The graph has a 4 x 4 input x and a learned weight w, and returns y.
static Plan *decide_body(Arena *arena, const char *body) {
    return decide(arena,
                  arena_format(arena,
                               "opset 17 graph (x: fp32[4,4], n: int64[]) { w: fp32[4,4] = %s"
                               "  one: fp32[] = {1}  minus_two: fp32[] = {-2}  %s  return y }",
                               noise_text(arena, 16), body),
                  NULL);
}

TEST(precision, a_difference_is_protected_only_if_its_terms_are_related) {
    Plan *plan = decide_body(arena, "a = MatMul(x, w)  b = MatMul(a, w)  p = Sigmoid(b)"
                                    "  q = Sub(one, p)  c = MatMul(q, w)  d = MatMul(c, w)"
                                    "  strangers = Sub(c, d)  e = MatMul(strangers, w)"
                                    "  soft = Softsign(e)  kin = Sub(e, soft)  y = MatMul(kin, w)");
    ASSERT_CAUSE(plan, "p", "cancellation");
    ASSERT_CAUSE(plan, "b", "allow-list");
    ASSERT_CAUSE(plan, "strangers", "saves-cast");
    ASSERT_CAUSE(plan, "soft", "cancellation");
    ASSERT_CAUSE(plan, "e", "allow-list");
}

TEST(precision, an_expanded_square_takes_its_learned_product_along) {
    Plan *plan =
        decide_body(arena, "a = MatMul(x, w)  norms = ReduceSumSquare(a)  dots = MatMul(a, w)"
                           "  twice = Mul(dots, minus_two)  part = Add(twice, norms)"
                           "  whole = Add(part, x)  y = MatMul(whole, w)");
    ASSERT_CAUSE(plan, "a", "allow-list");
    ASSERT_CAUSE(plan, "dots", "cancellation");
    ASSERT_CAUSE(plan, "whole", "cancellation");
}

TEST(precision, a_sum_of_one_sign_is_protected_until_it_shrinks) {
    Plan *plan =
        decide_body(arena, "a = MatMul(x, w)  t = Transpose(a)  gram = MatMul(a, t)"
                           "  more = Add(gram, a)  less = Div(more, a)  next = Add(less, a)"
                           "  mixed = MatMul(next, a)  y = MatMul(mixed, mixed)");
    ASSERT_CAUSE(plan, "gram", "long-sum");
    ASSERT_CAUSE(plan, "less", "long-sum");
    cr_assert_not(cause_is_protection(slot_of(plan, "next")->cause));
    ASSERT_CAUSE(plan, "mixed", "allow-list");
    ASSERT_CAUSE(plan, "y", "allow-list");
}

TEST(precision, only_a_state_that_accumulates_is_protected) {
    Plan *plan = decide_body(
        arena, "a = MatMul(x, w)  sum, hidden, cache = Loop<body=graph (i: int64[], go: bool[],"
               "      s: fp32[4,4], h: fp32[4,4], c: fp32[N,4]) {"
               "    step = MatMul(s, w)  s2 = Add(s, step)  mix = Add(h, step)  h2 = Tanh(mix)"
               "    c2 = Concat<axis=0>(c, step)  return go, s2, h2, c2 }>(n, _, a, a, a)"
               "  all = Concat<axis=0>(sum, hidden, cache)  y = MatMul(all, w)");
    ASSERT_CAUSE(plan, "s2", "loop-state");
    ASSERT_CAUSE(plan, "sum", "loop-state");
    ASSERT_CAUSE(plan, "step", "allow-list");
    cr_assert_not(cause_is_protection(slot_of(plan, "hidden")->cause));
    cr_assert_not(cause_is_protection(slot_of(plan, "cache")->cause));
}

typedef enum { FOURIER, MEL, LAPLACIAN, UNIFORM, PRUNED, QUANTIZED, TABLES } Table;

static bool looks_fixed(Arena *arena, Table table) {
    enum { ROWS = 32, COLUMNS = 128 };
    float elements[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int row = i / COLUMNS, column = i % COLUMNS;
        double noise;
        stream_draw((Stream){2}, i, 1, &noise);
        const double choices[TABLES] = {[FOURIER] = sin(2 * M_PI * row * column / COLUMNS),
                                        [MEL] = abs(column - 4 * row) < 2 ? noise : 0,
                                        [LAPLACIAN] = i % 9 == 4 ? -8 : 1,
                                        [UNIFORM] = noise,
                                        [PRUNED] = row == 0 || column % 4 ? 0 : noise - 0.5,
                                        [QUANTIZED] = round(200 * noise - 100)};
        elements[i] = (float)choices[table];
    }
    return table_is_fixed(
        literal_new(arena, DTYPE_F32, 3, (int64_t[]){ROWS, 1, COLUMNS}, elements));
}

TEST(precision, a_formula_makes_a_fixed_table_and_noise_of_any_kind_does_not) {
    for (Table table = FOURIER; table < TABLES; table++)
        cr_expect_eq(looks_fixed(arena, table), table < UNIFORM, "table %d", table);
}

TEST(precision, a_normalization_is_fp32_through_its_shift_and_no_further) {
    Plan *plan = decide(arena,
                        "opset 17 graph (x: fp32[2,2]) { g: fp32[2] = {2}  a = MatMul(x, x)"
                        "  square = Mul(a, a)  mean = ReduceMean(square)  root = Sqrt(mean)"
                        "  unit = Div(a, root)  scaled = Mul(unit, g)  shifted = Add(scaled, g)"
                        "  after = Add(shifted, a)  y = MatMul(after, shifted)  return y }",
                        NULL);
    static const char *const INSIDE[] = {"square", "root", "unit", "scaled", "shifted"};
    for (size_t i = 0; i < COUNT_OF(INSIDE); i++)
        ASSERT_CAUSE(plan, INSIDE[i], "normalization");
    ASSERT_CAUSE(plan, "after", "saves-cast");
}

TEST(precision, a_frozen_batch_norm_cancels_and_a_layer_scale_does_not) {
    Plan *plan = decide(arena,
                        "opset 17 graph (x: fp32[2,2]) { g: fp32[2] = {2}  a = MatMul(x, x)"
                        "  scaled = Mul(a, g)  shifted = Add(g, scaled)  b = MatMul(shifted, x)"
                        "  biased = Add(b, g)  damped = Mul(biased, g)  y = MatMul(damped, x)"
                        "  return y }",
                        NULL);
    ASSERT_CAUSE(plan, "scaled", "cancellation");
    ASSERT_CAUSE(plan, "shifted", "cancellation");
    ASSERT_CAUSE(plan, "damped", "saves-cast");
}

TEST(precision, legality_beats_a_rule_for_a_node_which_beats_a_rule_for_an_operator) {
    Policy policy = DEFAULT_POLICY;
    policy_add_rules(arena, &policy, CLASS_ALLOW, "node:first, Celu");
    policy_add_rules(arena, &policy, CLASS_DENY, "relu, node:f*");
    Plan *plan = decide(arena,
                        "opset 17 graph (x: fp32[2]) { first = Relu(x)  second = Relu(first)"
                        "  y = Celu(second)  return y }",
                        &policy);
    cr_assert(slot_of(plan, "first")->is_half);
    cr_assert_not(slot_of(plan, "second")->is_half);
    ASSERT_CAUSE(plan, "y", "illegal");
}

TEST(precision, fp32_wins_within_a_sequence) {
    Policy policy = DEFAULT_POLICY;
    policy_add_rules(arena, &policy, CLASS_ALLOW, "SequenceConstruct");
    policy_add_rules(arena, &policy, CLASS_DENY, "SequenceAt");
    Plan *plan = decide(arena,
                        "opset 17 graph (x: fp32[2], i: int64[]) { items = SequenceConstruct(x)"
                        "  y = SequenceAt(items, i)  return y }",
                        &policy);
    ASSERT_CAUSE(plan, "items", "sequence");
}

// ---- The fewest casts, against brute force on random graphs.

static uint32_t random_below(uint64_t *state, uint32_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33) % bound;
}

static const char *random_graph(Arena *arena, uint64_t *state) {
    enum { NODES = 12 };
    static const char *const OPS[] = {"MatMul", "Pow", "Add", "Mul", "Max"};
    Text text = text_new(arena);
    text_add(&text, "opset 17 graph (v0: fp32[2,2]) {");
    for (uint32_t i = 1; i <= NODES; i++) {
        uint32_t left = i - 1 - random_below(state, MIN(i, 3)), right = random_below(state, i);
        text_add(&text, " v%u = %s(v%u, v%u)", i, OPS[random_below(state, COUNT_OF(OPS))], left,
                 right);
    }
    text_add(&text, " return v%d }", NODES);
    return text.chars;
}

static size_t casts_needed(const Plan *plan) {
    size_t casts = 0;
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        for (size_t j = 0; j < slot->values.count; j++) {
            bool differs = false;
            FOR_USES(use, slot->values.items[j])
                differs |= plan_use_slot(plan, use)->is_half != slot->is_half;
            casts += differs;
        }
    }
    return casts;
}

TEST(precision, no_choice_has_fewer_casts_or_as_few_with_less_half) {
    uint64_t state = 1;
    for (int trial = 0; trial < 200; trial++) {
        Plan *plan = decide(arena, random_graph(arena, &state), NULL);
        VEC(Slot *) open = {0};
        uint32_t chosen = 0;
        for (size_t i = 0; i < plan->slots.count; i++) {
            Slot *slot = plan->slots.items[i];
            if (slot->cause == CAUSE_SAVES_CAST || slot->cause == CAUSE_SAVES_NO_CAST) {
                chosen |= (uint32_t)slot->is_half << open.count;
                PUSH(arena, open, slot);
            }
        }
        size_t fewest = casts_needed(plan);
        // The choices come in an order that ends with the plan's own.
        for (uint32_t flipped = 1U << open.count; flipped-- > 0;) {
            uint32_t choice = chosen ^ flipped;
            for (size_t i = 0; i < open.count; i++)
                open.items[i]->is_half = (choice >> i) & 1;
            size_t casts = casts_needed(plan);
            if (casts < fewest || (casts == fewest && (chosen & ~choice)))
                cr_assert_fail("trial %d has a better choice", trial);
        }
        cr_assert_eq(plan_apply(plan).count, fewest);
    }
}
