// The training graph: what is trained, the losses, the modes of operators, and precision.
#include <math.h>

#include "training_support.h"

#define RULES(...)                                                                                 \
    (WeightRules) {                                                                                \
        (WeightRule[]){__VA_ARGS__}, sizeof((WeightRule[]){__VA_ARGS__}) / sizeof(WeightRule)      \
    }
#define FREEZE(pattern)                                                                            \
    { false, pattern }
#define TRAIN(pattern)                                                                             \
    { true, pattern }

static const char *names_of(Arena *arena, const Weights *weights) {
    Text text = text_new(arena);
    for (size_t i = 0; i < weights->count; i++)
        text_add(&text, "%s%s", i ? " " : "", weights->items[i].name);
    return text.chars;
}

static void expect_elements(const Tensor *tensor, const double *expected, int64_t count) {
    cr_assert_eq(tensor_count(tensor), count);
    for (int64_t i = 0; i < count; i++)
        cr_expect(fabs(tensor_real(tensor, i) - expected[i]) <= 1e-5 * fabs(expected[i]),
                  "element %d is %.8g, not %.8g", (int)i, tensor_real(tensor, i), expected[i]);
}
#define EXPECT_OUTPUT(rig, index, ...)                                                             \
    expect_elements(&(rig).outputs[(rig).graph->index], (double[]){__VA_ARGS__},                   \
                    sizeof((double[]){__VA_ARGS__}) / sizeof(double))

static Rig run_on(Arena *arena, const Training *training, const TrainingGraph *graph, Tensor x,
                  Tensor target) {
    Rig rig = rig_new(arena, training, graph);
    rig.inputs[0] = x;
    if (graph->data_count > 1)
        rig.inputs[1] = target;
    rig_run(&rig, 1);
    return rig;
}

// ---- What is trained

static const char NETWORK[] =
    "opset 17 graph (x: fp32[N,2]) {"
    "  w: fp32[2,2] = {0.5, 0.25, 2, 1}  gain: fp32[] = {2}  mask: fp32[2] = {0, -3e38}"
    "  bn.s: fp32[2] = {2}  bn.b: fp32[2] = {3}  bn.m: fp32[2] = {4}  bn.v: fp32[2] = {5}"
    "  spare: fp32[2] = {7}"
    "  t = Transpose(w)  h = MatMul(x, t) @first"
    "  n = BatchNormalization<momentum=0.75>(h, bn.s, bn.b, bn.m, bn.v) @norm"
    "  c = Constant<value=fp32[2] {1, 2}>()  a = Add(n, c) @shift"
    "  m = Max(a, mask)  y = Mul(m, gain) @last  z = Add(y, spare)"
    "  return y, z }";

static const char *chosen(Arena *arena, WeightRules rules) {
    const Training *training =
        training_from(arena, NETWORK, (TrainingRequest){FP32_POLICY, .weight_rules = rules});
    return arena_format(arena, "%s; %s", names_of(arena, &training->parameters),
                        names_of(arena, &training->statistics));
}

TEST(autodiff, trains_the_initializers_that_a_gradient_reaches) {
    cr_expect_str_eq(chosen(arena, (WeightRules){0}), "w bn.s bn.b; bn.m bn.v");
}

TEST(autodiff, rules_change_what_is_trained) {
    cr_expect_str_eq(chosen(arena, RULES(FREEZE("node:first"), FREEZE("spare"))),
                     "bn.s bn.b; bn.m bn.v");
    cr_expect_str_eq(chosen(arena, RULES(TRAIN("node:sh*"), TRAIN("g*"), FREEZE("*"))), "gain c; ");
    cr_expect_str_eq(chosen(arena, RULES(TRAIN("*"))), "w bn.s bn.b c; bn.m bn.v");
    cr_expect_str_eq(chosen(arena, RULES(TRAIN("bn.b"), FREEZE("bn*"))), "w bn.b; ");
    cr_expect_str_eq(chosen(arena, RULES(FREEZE("bn.[sb]"))), "w; ");
    cr_expect_str_eq(chosen(arena, RULES(FREEZE("bn.[sb]"), TRAIN("bn.m"))), "w; bn.m bn.v");
}

TEST(autodiff, rules_that_come_to_nothing_are_errors) {
    ASSERT_FAILS("--freeze gane matches no weight; did you mean gain?",
                 chosen(arena, RULES(FREEZE("gane"))));
    ASSERT_FAILS("did you mean node:first?", chosen(arena, RULES(TRAIN("node:frist"))));
    ASSERT_FAILS("every weight is frozen", chosen(arena, RULES(FREEZE("*"))));
    ASSERT_FAILS("'spare' cannot be trained", chosen(arena, RULES(TRAIN("spare"))));
}

TEST(autodiff, a_missing_rule_matters_only_on_the_way_to_a_weight) {
    const char *source = "opset 17 graph (x: fp32[N,2,2]) { w: fp32[2] = {2}  b: fp32[1] = {3}"
                         "  h = Mul(x, w)  d = Det(h) @volume  y = Add(d, b)  return y }";
    ASSERT_FAILS("node 'volume' (Det): there is no gradient rule",
                 training_from(arena, source, (TrainingRequest){FP32_POLICY}));
    const Training *training = training_from(
        arena, source, (TrainingRequest){FP32_POLICY, .weight_rules = RULES(FREEZE("w"))});
    cr_expect_str_eq(names_of(arena, &training->parameters), "b");
}

TEST(autodiff, a_weight_inside_a_branch_is_not_skipped) {
    ASSERT_FAILS(
        "(If): there is no gradient rule",
        training_from(arena,
                      "opset 17 graph (x: fp32[N], c: bool[]) { w: fp32[1] = {2}"
                      "  y = If<then_branch=graph () { a = Mul(x, w)  return a },"
                      "         else_branch=graph () { b = Neg(x)  return b }>(c)  return y }",
                      (TrainingRequest){FP32_POLICY}));
}

TEST(autodiff, unties_only_what_an_exporter_merged) {
    const Training *training =
        training_from(arena,
                      "opset 17 graph (x: fp32[N,2]) { w: fp32[2] = {2, 3}  tied: fp32[2] = {4, 5} "
                      " ones: fp32[2] = {1}"
                      "  v = Identity(w)  p = Identity(tied)  q = Identity(tied)"
                      "  s = Sum(x, w, v, p, q)  t = Mul(s, ones)  y = Mul(t, ones)  return y }",
                      (TrainingRequest){FP32_POLICY});
    cr_expect_str_eq(names_of(arena, &training->parameters), "w tied ones v ones_copy");
    Rig rig = run_on(arena, training, &training->step, FLOATS_OF(SHAPE(1, 2), 0, 0),
                     FLOATS_OF(SHAPE(1, 2), 11, 14));
    EXPECT_OUTPUT(rig, gradient_output, 1, 2);
    EXPECT_OUTPUT(rig, gradient_output + 1, 2, 4);
}

TEST(autodiff, a_half_model_gets_fp32_master_weights) {
    const Training *training = training_from(
        arena, "opset 17 graph (x: fp16[N,1]) { w: fp16[1,1] = {2}  y = MatMul(x, w)  return y }",
        (TrainingRequest){MIXED_POLICY(DTYPE_F16)});
    Tensor x = tensor_of(arena, DTYPE_F16, SHAPE(1, 1), &(uint16_t){half_from_float(HALF_FP16, 3)});
    Rig rig = run_on(arena, training, &training->step, x, FLOATS_OF(SHAPE(1), 5));
    cr_expect_eq(rig.outputs[rig.graph->gradient_output].dtype, DTYPE_F32);
    EXPECT_OUTPUT(rig, gradient_output, 6);
}

// ---- Losses. The gradient of b is the sum of the prediction's over the batch.

static Rig judged(Arena *arena, LossKind loss, const char *tail, Tensor x, Tensor target) {
    const char *source = arena_format(
        arena, "opset 17 graph (x: fp32) { b: fp32[2] = {0}  h = Add(x, b)  %s  return y }", tail);
    const Training *training =
        training_from(arena, source, (TrainingRequest){FP32_POLICY, loss, "labels"});
    return run_on(arena, training, &training->step, x, target);
}

static const char PLAIN[] = "y = Identity(h)";

TEST(autodiff, mse_is_a_mean_over_all_elements) {
    Rig rig = judged(arena, LOSS_MSE, PLAIN, FLOATS_OF(SHAPE(2, 2), 1, 2, 3, 4),
                     FLOATS_OF(SHAPE(2, 1, 2), 0, 0, 0, 8));
    EXPECT_OUTPUT(rig, loss_output, 7.5);
    EXPECT_OUTPUT(rig, weight_output, 4);
    EXPECT_OUTPUT(rig, gradient_output, 2, -1);
    ASSERT_FAILS("'labels' has shape [2], but the model's output has shape [2, 2]",
                 judged(arena, LOSS_MSE, PLAIN, rig.inputs[0], FLOATS_OF(SHAPE(2), 0, 0)));
}

TEST(autodiff, cross_entropy_ignores_labels_and_looks_through_softmax) {
    static const char *const TAILS[] = {PLAIN, "y = Softmax(h)", "y = LogSoftmax(h)",
                                        "s = Softmax(h)  y = Flatten(s)"};
    Tensor x = FLOATS_OF(SHAPE(3, 2), 0, logf(3), 5, 6, 0, 200);
    for (size_t i = 0; i < COUNT_OF(TAILS); i++) {
        Rig rig =
            judged(arena, LOSS_CROSS_ENTROPY, TAILS[i], x, INTS_OF(SHAPE(3), 1, IGNORED_LABEL, 0));
        EXPECT_OUTPUT(rig, loss_output, (200 - log(0.75)) / 2);
        EXPECT_OUTPUT(rig, weight_output, 2);
        EXPECT_OUTPUT(rig, correct_output, 1);
        EXPECT_OUTPUT(rig, gradient_output, -0.375, 0.375);
    }
    Rig idle = judged(arena, LOSS_CROSS_ENTROPY, PLAIN, x, INTS_OF(SHAPE(3), -100, -100, -100));
    EXPECT_OUTPUT(idle, loss_output, 0);
    EXPECT_OUTPUT(idle, gradient_output, 0, 0);
    ASSERT_FAILS("'labels' holds class 2",
                 judged(arena, LOSS_CROSS_ENTROPY, PLAIN, x, INTS_OF(SHAPE(3), 0, 2, 0)));
}

TEST(autodiff, the_labels_tell_the_class_axis_unless_they_fit_both) {
    ClassHint none = {0};
    cr_expect_eq(class_axis(&SHAPE(2, 7, 5), &SHAPE(2, 7), (ClassHint){1}), 2);
    cr_expect_eq(class_axis(&SHAPE(2, 7, 5), &SHAPE(2, 5), none), 1);
    cr_expect_eq(class_axis(&SHAPE(2, 9, 1, 1), &SHAPE(2, 1), none), 1);
    cr_expect_eq(class_axis(&SHAPE(2, 4, 4), &SHAPE(2, 4), none), 2);
    cr_expect_eq(class_axis(&SHAPE(2, 4, 4, 4), &SHAPE(2, 4, 4), none), 1);
    ASSERT_FAILS("one class index", class_axis(&SHAPE(2, 4), &SHAPE(2, 4), none));

    const char *layers[] = {"w: fp32[4,4,1,1] = {2}  h = Conv(x, w)",
                            "w: fp32[4,4] = {2}  h = MatMul(x, w)",
                            "w: fp32[4,4] = {2}  h = Gemm(x, w)"};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        const char *text = arena_format(
            arena, "opset 29 graph (x: fp32) { %s  y = Relu(h)  return y }", layers[i]);
        ClassHint hint =
            training_from(arena, text, (TrainingRequest){FP32_POLICY, LOSS_CROSS_ENTROPY})
                ->class_hint;
        cr_expect_eq(class_axis(&SHAPE(2, 4, 4), &SHAPE(2, 4), hint), i ? 2 : 1);
        cr_expect_eq(class_axis(&SHAPE(2, 4, 4, 4), &SHAPE(2, 4, 4), hint), i ? 3 : 1);
    }
}

TEST(autodiff, bce_takes_logits_and_looks_through_sigmoid) {
    Tensor x = FLOATS_OF(SHAPE(1, 2), logf(3), 200);
    for (int i = 0; i < 2; i++) {
        Rig rig = judged(arena, LOSS_BCE, i ? "y = Sigmoid(h)" : PLAIN, x,
                         FLOATS_OF(SHAPE(1, 2), 1, 0.25F));
        EXPECT_OUTPUT(rig, loss_output, (150 - log(0.75)) / 2);
        EXPECT_OUTPUT(rig, correct_output, 1);
        EXPECT_OUTPUT(rig, gradient_output, -0.125, 0.375);
    }
    ASSERT_FAILS("between 0 and 1",
                 judged(arena, LOSS_BCE, PLAIN, x, FLOATS_OF(SHAPE(1, 2), 1, -1)));
}

TEST(autodiff, a_models_own_loss_is_its_scalar_output) {
    const Training *training =
        training_from(arena,
                      "opset 17 graph (x: fp32[N]) { w: fp32[1] = {2}  y = Mul(x, w)"
                      "  l = ReduceSumSquare<keepdims=0>(y)  return y: fp32[N], l: fp32[] }",
                      (TrainingRequest){FP32_POLICY, LOSS_MODEL});
    Rig rig = run_on(arena, training, &training->step, FLOATS_OF(SHAPE(2), 1, 3), (Tensor){0});
    EXPECT_OUTPUT(rig, loss_output, 40);
    cr_assert(training->divisor.is_none);
    EXPECT_OUTPUT(rig, gradient_output, 40);
}

// ---- Modes

TEST(autodiff, batch_norm_measures_the_batch_in_a_step_alone) {
    const Training *training = training_from(
        arena,
        "opset 17 graph (x: fp32[N,1]) { s: fp32[1] = {2}  b: fp32[1] = {3}  m: fp32[1] = {4}  v: "
        "fp32[1] = {16}"
        "  y = BatchNormalization<momentum=0.75, epsilon=0.0>(x, s, b, m, v) @norm  return y }",
        (TrainingRequest){FP32_POLICY, .wants_outputs = true});
    Tensor x = FLOATS_OF(SHAPE(2, 1), 0, 12);
    Rig step = run_on(arena, training, &training->step, x, x);
    EXPECT_OUTPUT(step, model_output, 1, 5);
    EXPECT_OUTPUT(step, statistic_output, 0.75 * 4 + 0.25 * 6);
    EXPECT_OUTPUT(step, statistic_output + 1, 0.75 * 16 + 0.25 * 72); // unbiased
    Rig evaluation = run_on(arena, training, &training->evaluation, x, x);
    EXPECT_OUTPUT(evaluation, model_output, 1, 7);
    Tensor row = FLOATS_OF(SHAPE(1, 1), 0);
    ASSERT_FAILS("more than one value per channel",
                 run_on(arena, training, &training->step, row, row));
}

TEST(autodiff, batch_norm_on_a_fixed_batch_of_one_is_noted) {
    const Training *training = training_from(
        arena,
        "opset 17 graph (x: fp32[1,1,4]) { s: fp32[1] = {2}  m: fp32[1] = {4}  v: fp32[1] = {16}"
        "  y = BatchNormalization(x, s, s, m, v)  return y }",
        (TrainingRequest){FP32_POLICY});
    cr_assert(training->fixed_batch == 1 && training->notes.count == 1);
    cr_expect(strstr(training->notes.items[0], "measures each row by itself"));
}

static const float *dropped(Rig rig, uint64_t seed) {
    rig_run(&rig, seed);
    return rig.outputs[rig.graph->model_output].data;
}

TEST(autodiff, dropout_follows_the_runs_seed_alone) {
    enum { COUNT = 64 };
    const Training *training = training_from(
        arena,
        "opset 17 graph (x: fp32[N], on: bool[]) { w: fp32[1] = {2}  r: fp32[] = {0.5}"
        "  h = Add(x, w)  y = Dropout<seed=7>(h, r, on)  return y }",
        (TrainingRequest){FP32_POLICY, .wants_outputs = true});
    Tensor zeros = tensor_of(arena, DTYPE_F32, SHAPE(COUNT), NULL);
    Rig step = run_on(arena, training, &training->step, zeros, zeros);
    const float *first = dropped(step, 1), *second = dropped(step, 2), *again = dropped(step, 1);
    int changed = 0;
    for (int i = 0; i < COUNT; i++) {
        cr_expect(first[i] == again[i] && (first[i] == 0 || first[i] == 4));
        changed += first[i] != second[i];
    }
    cr_expect_gt(changed, COUNT / 4);
    Rig evaluation = run_on(arena, training, &training->evaluation, zeros, zeros);
    EXPECT_OUTPUT(evaluation, loss_output, 4);
}

// ---- Precision

static const char TWO_LAYERS[] =
    "opset 17 graph (x: fp32[N,1]) { a: fp32[1,1] = {1}  b: fp32[1,1] = {0.0009765625}"
    "  h = MatMul(x, a) @first  y = MatMul(h, b) @second  return y }";

// The loss's gradient at y is 2^-19 times the scale, and that at h 2^-29 times it.
static double first_gradient(Arena *arena, const char *denied, float scale) {
    TrainingRequest request = {MIXED_POLICY(DTYPE_F16)};
    if (denied)
        policy_add_rules(arena, &request.policy, CLASS_DENY, denied);
    const Training *training = training_from(arena, TWO_LAYERS, request);
    Rig rig = run_on(arena, training, &training->step, FLOATS_OF(SHAPE(1, 1), 1),
                     FLOATS_OF(SHAPE(1), 0x1p-10F - 0x1p-20F));
    rig.inputs[rig.graph->scale_input] = FLOATS_OF((Shape){0}, scale);
    rig_run(&rig, 1);
    EXPECT_OUTPUT(rig, loss_output, 0x1p-40);
    return tensor_real(&rig.outputs[rig.graph->gradient_output], 0) / scale;
}

TEST(autodiff, gradients_are_really_half_unless_denied) {
    cr_expect_eq(first_gradient(arena, NULL, 1), 0);
    cr_expect_eq(first_gradient(arena, NULL, 1024), 0x1p-29);
    cr_expect_eq(first_gradient(arena, "MatMul", 1), 0x1p-29);
    cr_expect(isinf(first_gradient(arena, NULL, 0x1p40F)));
}

TEST(autodiff, a_half_tensor_is_blamed_on_a_half_node) {
    TrainingRequest request = {MIXED_POLICY(DTYPE_F16)};
    policy_add_rules(arena, &request.policy, CLASS_DENY, "node:second");
    const TrainingGraph *step = &training_from(arena, TWO_LAYERS, request)->step;
    int backward_halves = 0;
    FOR_NODES(node, step->model->graph)
        if (node_output(node, 0) && node->outputs[0]->type.dtype == DTYPE_F16) {
            cr_expect_str_eq(node->provenance.source->name, "first");
            backward_halves += step->is_backward[node->id];
        }
    cr_expect_eq(backward_halves, 1);
}

TEST(autodiff, a_tiny_gain_between_half_layers_trains) {
    const Training *training = training_from(
        arena,
        "opset 17 graph (x: fp32[N,1]) { gamma: fp32[1] = {1e-6}  a: fp32[1,1] = {1}"
        "  h = MatMul(x, a)  g = Mul(h, gamma)  r = Add(g, h)  y = MatMul(r, a)  return y, g }",
        (TrainingRequest){MIXED_POLICY(DTYPE_F16), .wants_outputs = true});
    Rig rig =
        run_on(arena, training, &training->step, FLOATS_OF(SHAPE(1, 1), 3), FLOATS_OF(SHAPE(1), 2));
    EXPECT_OUTPUT(rig, model_output + 1, 3e-6);
    EXPECT_OUTPUT(rig, gradient_output, 6);
}

// The fp32 tensors from the forward pass that the backward pass reads, by their producers.
static const char *kept_in_fp32(Arena *arena, const char *denied) {
    TrainingRequest request = {MIXED_POLICY(DTYPE_F16)};
    if (denied)
        policy_add_rules(arena, &request.policy, CLASS_DENY, denied);
    const TrainingGraph *step =
        &training_from(
             arena,
             arena_format(arena,
                          "opset 17 graph (x: fp32[N,4]) { w: fp32[4,4] = %s  s: fp32[4] = {2}"
                          "  a = MatMul(x, w)  b = Softmax(a)  c = MatMul(b, w)  d = "
                          "LayerNormalization(c, s)"
                          "  e = MatMul(d, w)  f = Log(e)  y = MatMul(f, w)  return y }",
                          noise_text(arena, 16)),
             request)
             ->step;
    Text text = text_new(arena);
    FOR_NODES(node, step->model->graph)
        for (size_t k = 0; k < node->output_count && !step->is_backward[node->id]; k++) {
            const Value *value = node->outputs[k];
            for (const Use *use = value && value->type.dtype == DTYPE_F32 ? value->uses : NULL; use;
                 use = use->next)
                if (step->is_backward[use->node->id] && !op_has(use->node, OP_SHAPE_ONLY))
                    text_add(&text, "%s.%zu ", node->op_type, k);
        }
    return text.chars;
}

TEST(autodiff, the_backward_pass_keeps_half_copies) {
    cr_expect_str_eq(kept_in_fp32(arena, NULL), "FusedNorm.2 "); // one factor for each row
    cr_expect_str_eq(kept_in_fp32(arena, "Softmax,LayerNormalization"),
                     "Softmax.0 FusedNorm.1 FusedNorm.2 ");
}
