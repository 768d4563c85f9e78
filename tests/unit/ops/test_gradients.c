// Every gradient rule against finite differences, and in half precision against fp32.
#include <ctype.h>
#include <math.h>

#include "ir/schema.h"
#include "training_support.h"

typedef struct {
    double low, high;
    const char *operands, *nodes;
} Case;

static const Case CASES[] = {
#define RANGED(low, high, operands, nodes) {low, high, operands, nodes},
#define CASE(operands, nodes) RANGED(-2, 2, operands, nodes)
#include "gradient_cases.def"
};

// An activation is a weight times the input `one`. The operands alone are trained.
static const char *source_of(Arena *arena, const Case *c, WeightRules *rules) {
    Text text = text_new(arena);
    text_add(&text, "opset %d graph (one: fp32[]) {", (int)schema_newest_opset(""));
    for (const char *at = c->operands; *at; at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        bool is_weight = isupper(*at);
        const char *name = arena_format(arena, "%c%s", *at, is_weight ? "" : "_weight");
        text_add(&text, " %s: fp32%.*s = {0.5}", name, length - 1, at + 1);
        if (!is_weight)
            text_add(&text, " %c = Mul(%s, one)", *at, name);
        PUSH(arena, *rules, (WeightRule){true, name});
        at += length;
    }
    text_add(&text, " %s return y }", c->nodes);
    return text.chars;
}

static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33);
}

// Evenly spaced values in a random order, so that a small step crosses no tie.
static void fill(const Tensor *tensor, double low, double high, uint64_t *random) {
    float *values = tensor->data;
    int64_t count = tensor_count(tensor);
    double offset = 0.15 + 0.25 * (next_random(random) % 1000) / 1000;
    for (int64_t i = 0; i < count; i++) {
        int64_t other = next_random(random) % (i + 1);
        values[i] = values[other];
        values[other] = (float)(low + (high - low) * ((double)i + offset) / (double)count);
    }
}

static Rig rig_for(Arena *arena, const Case *c, TrainingRequest request) {
    PUSH(arena, request.weight_rules, (WeightRule){false, "*"});
    const char *source = source_of(arena, c, &request.weight_rules);
    if (strstr(c->nodes, "BatchNormalization(x, S") ||
        strstr(c->nodes, "y = BatchNormalization(c, S"))
        PUSH(arena, request.weight_rules, (WeightRule){true, "[mv]"});
    request.wants_outputs = true;
    const Training *training = training_from(arena, source, request);
    Rig rig = rig_new(arena, training, &training->step);
    rig.inputs[0] = FLOATS_OF((Shape){0}, 1);
    uint64_t random = 1;
    for (size_t i = 0; i < training->parameters.count; i++)
        fill(&rig.inputs[rig.graph->parameter_input + i], c->low, c->high, &random);
    return rig;
}

// The loss is the squared error against random targets. The scale undoes its mean.
static Rig with_targets(Arena *arena, const Case *c, Policy policy, Shape shape) {
    Rig rig = rig_for(arena, c, (TrainingRequest){policy, LOSS_MSE});
    rig.inputs[1] = tensor_of(arena, DTYPE_F32, shape, NULL);
    fill(&rig.inputs[1], -3, 3, &(uint64_t){2});
    rig.inputs[rig.graph->scale_input] = FLOATS_OF((Shape){0}, (float)shape_count(&shape));
    rig_run(&rig, 1);
    return rig;
}

static double squared_error_with(Rig rig, float *element, float value) {
    float original = *element;
    *element = value;
    rig.arena = scratch_arena();
    rig_run(&rig, 1);
    *element = original;
    const float *y = rig.outputs[rig.graph->model_output].data, *target = rig.inputs[1].data;
    double sum = 0;
    for (int64_t i = 0, count = tensor_count(&rig.inputs[1]); i < count; i++)
        sum += ((double)y[i] - target[i]) * ((double)y[i] - target[i]);
    arena_free(rig.arena);
    return sum;
}

typedef struct {
    double errors, sizes; // sums of squares
} Comparison;

static void compare(Comparison *comparison, double actual, double expected) {
    comparison->errors += (actual - expected) * (actual - expected);
    comparison->sizes += expected * expected;
}

static void expect_close(Comparison comparison, double bound, const Case *c, size_t i,
                         const char *what) {
    cr_expect(comparison.sizes > 0 && comparison.errors <= bound * bound * comparison.sizes,
              "%s: %s: operand %zu is off by %g of %g against %s", c->operands, c->nodes, i,
              sqrt(comparison.errors), sqrt(comparison.sizes), what);
}

static size_t parameter_count(const Rig *rig) {
    return rig->graph->statistic_input - rig->graph->parameter_input;
}

static void check_differences(const Case *c, const Rig *rig) {
    enum { MOST_PROBES = 48 };
    const float step = 1.0F / 256;
    for (size_t i = 0; i < parameter_count(rig); i++) {
        const Tensor *weight = &rig->inputs[rig->graph->parameter_input + i];
        const Tensor *gradient = &rig->outputs[rig->graph->gradient_output + i];
        cr_assert(gradient->dtype == DTYPE_F32 && shape_equal(&gradient->shape, &weight->shape),
                  "%s", c->nodes);
        Comparison comparison = {0};
        int64_t count = tensor_count(weight), probes = MIN(count, MOST_PROBES);
        uint64_t random = 3;
        for (int64_t probe = 0; probe < probes; probe++) {
            int64_t at = probes == count ? probe : next_random(&random) % count;
            float *element = (float *)weight->data + at, above = *element + step,
                  below = *element - step;
            double rise =
                squared_error_with(*rig, element, above) - squared_error_with(*rig, element, below);
            compare(&comparison, tensor_real(gradient, at), rise / (above - below));
        }
        expect_close(comparison, 2e-3, c, i, "finite differences");
    }
}

static void check_half(Arena *arena, const Case *c, const Rig *exact, DType half, double bound) {
    Policy policy = MIXED_POLICY(half);
    policy_add_rules(arena, &policy, CLASS_ALLOW, "node:*");
    Rig mixed = with_targets(arena, c, policy, exact->inputs[1].shape);
    for (size_t i = 0; i < parameter_count(exact); i++) {
        const Tensor *actual = &mixed.outputs[mixed.graph->gradient_output + i];
        const Tensor *expected = &exact->outputs[exact->graph->gradient_output + i];
        cr_assert(actual->dtype == DTYPE_F32);
        Comparison comparison = {0};
        for (int64_t at = 0; at < tensor_count(expected); at++)
            compare(&comparison, tensor_real(actual, at), tensor_real(expected, at));
        expect_close(comparison, bound, c, i, arena_format(arena, "fp32 in %s", dtype_name(half)));
    }
}

TEST(gradients, match_finite_differences) {
    for (const Case *c = CASES; c < CASES + COUNT_OF(CASES); c++) {
        Arena *scratch = arena_new(arena);
        Subject subject;
        subject_open_text(&subject, c->nodes);
        Rig probe = rig_for(scratch, c, (TrainingRequest){FP32_POLICY, LOSS_MODEL});
        rig_run(&probe, 1);
        Rig exact =
            with_targets(scratch, c, FP32_POLICY, probe.outputs[probe.graph->model_output].shape);
        check_differences(c, &exact);
        check_half(scratch, c, &exact, DTYPE_F16, 1e-2);
        check_half(scratch, c, &exact, DTYPE_BF16, 8e-2);
        subject_close(&subject);
        arena_free(scratch);
    }
}

TEST(gradients, every_rule_has_a_case) {
    Map covered = {0};
    for (const Case *c = CASES; c < CASES + COUNT_OF(CASES); c++)
        FOR_NODES(node, parse(arena, source_of(arena, c, &(WeightRules){0}))->graph)
            map_put(arena, &covered, node->op_type, node);
    for (size_t i = 0; op_at(i); i++)
        cr_expect(!op_at(i)->gradient || map_get(&covered, op_at(i)->name), "%s has no case",
                  op_at(i)->name);
}
