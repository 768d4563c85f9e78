// The seeded sweep of every use of oneDNN and every tuned kernel: odd shapes, windows, types and
// epilogues, on 1 to 8 threads, under each instruction set that the CPU has. AMPC_SWEEP_ROUNDS
// makes it so many times longer.
#include <math.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "base/sanitizer.h"
#include "ir/edit.h"
#include "ops/floats.h"
#include "ops/fused/conv.h"
#include "ops/fused/product_sum.h"
#include "runtime/cache.h"
#include "runtime/isa.h"
#include "runtime/sweep.h"
#include "support.h"

// The types of a node's factors, and what may be asked of oneDNN for those.
typedef struct {
    DType x, weights, result, arithmetic;
} Types;

static Types random_types(Dice *dice) {
    DType half = (DType)PICK(dice, DTYPE_BF16, DTYPE_BF16, DTYPE_F16);
    DType result = (DType)PICK(dice, DTYPE_F32, half);
    switch (roll(dice, 5)) {
    case 0:
        return (Types){DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F32};
    case 1:
        return (Types){DTYPE_F32, half, DTYPE_F32, DTYPE_F32};
    case 2:
        return (Types){half, half, result, DTYPE_F32};
    default:
        return (Types){half, half, result, isa_has_kernels_for(half) ? half : DTYPE_F32};
    }
}

static Shape result_shape(const Trial *trial) {
    Tensor y = {0}, *out[OP_PORTS] = {&y};
    const Tensor *in[OP_PORTS] = {0};
    for (size_t i = 0; i < trial->node->input_count; i++)
        in[i] = node_input(trial->node, i) ? &trial->tensors[node_input(trial->node, i)->id] : NULL;
    trial->node->def->shape(&(OpCall){trial->node, in, out, .scratch = trial->dice->arena});
    return y.shape;
}

// NaN and the infinities come in with the bias, so that they pass through all of the rest.
static void add_epilogue(Trial *trial, Types types, bool may_have_residual) {
    Dice *dice = trial->dice;
    Shape y = result_shape(trial);
    int64_t channels = y.dims[y.rank - 1];
    if (roll(dice, 3)) {
        float *bias = trial_input(trial, LAYER_BIAS, DTYPE_F32, SHAPE(channels), false)->data;
        for (int i = 0; i < 3 && channels > 3; i++)
            bias[roll(dice, channels)] = (float[]){NAN, INFINITY, -INFINITY}[i];
    }
    if (!roll(dice, 3))
        trial_input(trial, LAYER_SCALE, DTYPE_F32, SHAPE(channels), false);
    if (may_have_residual && !roll(dice, 3))
        trial_input(trial, LAYER_RESIDUAL, (DType)PICK(dice, DTYPE_F32, types.x),
                    roll(dice, 4) ? y : SHAPE(channels), false);
    if (roll(dice, 2)) {
        attr_set_float(trial->node, "low", 0);
        attr_set_float(trial->node, "high", roll(dice, 3) ? INFINITY : 6);
    }
    if (!roll(dice, 3))
        attr_set_string(trial->node, "activation", roll(dice, 2) ? "Neg" : "Abs");
}

static Trial *random_product(Dice *dice, Types types, bool is_plain) {
    Trial *trial = trial_new(dice, &op_FusedMatMul, types.result);
    int64_t rows = 1 + roll(dice, PICK(dice, 4, 40, 300));
    int64_t depth = PICK(dice, 1 + roll(dice, 70), 1 + roll(dice, 900), 64);
    int64_t columns = PICK(dice, 1 + roll(dice, 70), 1 + roll(dice, rows < 40 ? 1200 : 90), 128);
    bool is_stack = !roll(dice, 4), turns_a = !is_stack && !roll(dice, 4),
         turns_b = !is_stack && roll(dice, 2);
    Shape a = turns_a ? SHAPE(depth, rows) : SHAPE(rows, depth);
    Shape b = turns_b ? SHAPE(columns, depth) : SHAPE(depth, columns);
    if (is_stack) {
        int64_t items = PICK(dice, 2, 17);
        a = SHAPE(PICK(dice, 1, items), rows % 40 + 1, depth % 70 + 1);
        b = SHAPE(items, depth % 70 + 1, columns % 70 + 1);
    }
    attr_set_int(trial->node, "transA", turns_a);
    attr_set_int(trial->node, "transB", turns_b);
    trial_input(trial, LAYER_X, types.x, a, false);
    trial_input(trial, LAYER_WEIGHTS, types.weights, b, !is_plain && roll(dice, 3));
    if (!is_plain)
        add_epilogue(trial, types, true);
    return trial;
}

// One of its three sides is as short as an adapter's rank.
static Trial *random_narrow_product(Dice *dice, Types types, bool is_plain) {
    Trial *trial = trial_new(dice, &op_FusedMatMul, types.result);
    int64_t sides[] = {60 + roll(dice, 250), 30 + roll(dice, 600), 60 + roll(dice, 250)};
    sides[roll(dice, 3)] = PICK(dice, 8, 1 + roll(dice, 9));
    bool turns_b = roll(dice, 2);
    attr_set_int(trial->node, "transB", turns_b);
    trial_input(trial, LAYER_X, types.x, SHAPE(sides[0], sides[1]), false);
    trial_input(trial, LAYER_WEIGHTS, types.weights, SHAPE(sides[1 + turns_b], sides[2 - turns_b]),
                false);
    if (!is_plain)
        add_epilogue(trial, types, true);
    return trial;
}

// FusedMatMul with a result of that shape, or the gradient of a factor that has it.
static Trial *random_term(Dice *dice, Types types, Shape y, bool may_have_bias) {
    Trial *term = trial_new(dice, &op_FusedMatMul, types.x);
    int64_t rows = y.dims[0], columns = y.dims[1];
    int64_t depth = PICK(dice, 8, 1 + roll(dice, 70), 1 + roll(dice, 400));
    int64_t side = roll(dice, 3) - 1; // of the gradient
    Shape a = side == 0 ? y : side == 1 ? SHAPE(depth, rows) : SHAPE(rows, depth);
    Shape b = side == 1 ? y : side == 0 ? SHAPE(columns, depth) : SHAPE(depth, columns);
    bool turns_b = side < 1 && roll(dice, 2);
    attr_set_int(term->node, "transB", turns_b);
    trial_input(term, LAYER_X, types.x, a, false);
    trial_input(term, LAYER_WEIGHTS, types.weights, turns_b ? SHAPE(b.dims[1], b.dims[0]) : b,
                false);
    if (side < 0 && may_have_bias)
        trial_input(term, LAYER_BIAS, DTYPE_F32, SHAPE(columns), false);
    return side < 0 ? term : trial_of_gradient(term, (size_t)side);
}

static void lend_inputs(Trial *sum, size_t first, const Trial *term) {
    for (size_t i = 0; i < TERM_INPUTS; i++) {
        const Value *input = node_input(term->node, i);
        const Tensor *given = input ? &term->tensors[input->id] : NULL;
        if (given)
            *trial_input(sum, first + i, given->dtype, SHAPE(1), false) = *given;
        else
            node_set_input(sum->node, first + i, NULL);
    }
}

// Now and then a term or the addend is broadcast.
static Trial *random_product_sum(Dice *dice, Types types, bool is_plain) {
    (void)is_plain;
    int64_t rows = 1 + roll(dice, PICK(dice, 4, 40, 330));
    Shape y = SHAPE(rows, 1 + roll(dice, rows < 40 ? 1200 : 90));
    Terms terms = {.count = 1 + (int)roll(dice, MOST_TERMS)};
    Trial *parts[MOST_TERMS] = {0};
    for (int64_t i = 0, biased = roll(dice, MOST_TERMS); i < terms.count; i++) {
        parts[i] = random_term(dice, types, roll(dice, 12) ? y : SHAPE(1, y.dims[1]), i == biased);
        terms.nodes[i] = parts[i]->node;
    }
    Trial *trial = trial_new(dice, product_sum_new(dice->arena, &terms), types.result);
    size_t count = (size_t)terms.count * TERM_INPUTS;
    for (size_t i = 0; i < (size_t)terms.count; i++)
        lend_inputs(trial, i * TERM_INPUTS, parts[i]);
    if (terms.count == 1 || roll(dice, 2))
        trial_input(trial, count, (DType)PICK(dice, DTYPE_F32, types.x),
                    roll(dice, 6) ? y : SHAPE(2, rows, 1), false);
    return trial;
}

// Gives the trial a window, and extends the shapes of its x and weights by that.
static void add_window(Trial *trial, int axes, Shape *x, Shape *weights, bool is_transposed) {
    Dice *dice = trial->dice;
    int64_t strides[3], dilations[3], pads[6];
    int64_t usual = PICK(dice, 0, 0, 1, 3); // the size of the commonest windows
    for (int i = 0; i < axes; i++) {
        int64_t size = usual ? usual : 1 + roll(dice, axes == 3 ? 3 : 5);
        strides[i] = usual && i ? strides[0] : PICK(dice, 1, 1, 2, usual ? 1 : 3);
        dilations[i] = usual ? 1 : PICK(dice, 1, 1, 2, axes == 1 ? 8 : 3);
        int64_t extent = (size - 1) * dilations[i] + 1;
        for (int end = 0; end < 2; end++)
            pads[end * axes + i] =
                usual ? size / 2 : roll(dice, is_transposed ? (extent + 1) / 2 : extent + 1);
        shape_push(weights, size);
        int64_t least = is_transposed ? 1 : MAX(extent - pads[i] - pads[axes + i], 1);
        shape_push(x, least + roll(dice, (int64_t[]){90, 15, 5}[axes - 1]));
    }
    attr_set_ints(trial->node, "strides", strides, (size_t)axes);
    attr_set_ints(trial->node, "dilations", dilations, (size_t)axes);
    attr_set_ints(trial->node, "pads", pads, 2 * (size_t)axes);
}

// Winograd's larger tiles round, but a wrong term would change a sum by 1 or more. A half result
// could round the other way at a tie, so there is none.
static void allow_for_large_tiles(Trial *trial) {
    trial->slack = 0x1p-7;
    trial->node->outputs[0]->type.dtype = DTYPE_F32;
}

static bool may_have_large_tiles(const Trial *trial) {
    if (!conv_weights(trial->node) || conv_is_transposed(trial->node) ||
        attr_int(trial->node, "group", 1) > 1)
        return false;
    Shape y = result_shape(trial);
    int first = attr_int(trial->node, "channels_last", 0) ? 1 : 2;
    return y.rank == 4 && shape_span(&y, first, first + 2) >= 196;
}

static Trial *random_conv(Dice *dice, Types types, bool is_plain) {
    Trial *trial = trial_new(dice, &op_FusedConv, types.result);
    int64_t groups = PICK(dice, 1, 1, 1, 1, 2, 3, 5 + roll(dice, 170));
    int64_t inputs = groups > 3 ? 1 : PICK(dice, 1 + roll(dice, 8), 1 + roll(dice, 50), 32);
    int64_t outputs = groups > 3 ? PICK(dice, 1, 1, 2) : PICK(dice, 1 + roll(dice, 50), 32, 40);
    bool is_transposed = !roll(dice, 5), is_last = roll(dice, 5);
    Shape x = SHAPE(1 + roll(dice, 4));
    Shape weights =
        is_transposed ? SHAPE(groups * inputs, outputs) : SHAPE(groups * outputs, inputs);
    if (!is_last)
        shape_push(&x, groups * inputs);
    add_window(trial, (int)PICK(dice, 1, 1, 2, 2, 2, 3), &x, &weights, is_transposed);
    if (is_last)
        shape_push(&x, groups * inputs);
    attr_set_int(trial->node, "group", groups);
    attr_set_int(trial->node, "transposed", is_transposed);
    attr_set_int(trial->node, "channels_last", is_last);
    trial_input(trial, LAYER_X, types.x, x, false);
    trial_input(trial, LAYER_WEIGHTS, types.weights, weights, !is_plain && roll(dice, 4));
    if (may_have_large_tiles(trial))
        allow_for_large_tiles(trial);
    if (!is_plain && is_last)
        add_epilogue(trial, types, true);
    return trial;
}

// Without strides, and large enough for each of Winograd's schemes: 3 x 3, or along one axis.
static Trial *random_long_conv(Dice *dice, Types types, bool is_plain) {
    (void)is_plain;
    Trial *trial = trial_new(dice, &op_FusedConv, DTYPE_F32);
    int64_t inputs = PICK(dice, 8 + roll(dice, 50), 32, 120 + roll(dice, 30)),
            outputs = 8 * (2 + roll(dice, 5));
    bool is_square = roll(dice, 2);
    int64_t sizes[] = {is_square ? 3 : 1, is_square ? 3 : 3 + roll(dice, 11)}, dilations[2],
            pads[4];
    int64_t height = is_square ? 14 + roll(dice, 18) : PICK(dice, 1, 1, 3);
    Shape x = SHAPE(PICK(dice, 1, 1, 2), height,
                    is_square ? 14 + roll(dice, 18) : (200 + roll(dice, 900)) / height, inputs);
    for (int i = 0; i < 2; i++) {
        dilations[i] = PICK(dice, 1, 1, 2, is_square ? 1 : 5);
        pads[i] = roll(dice, (sizes[i] - 1) * dilations[i] + 1);
        pads[2 + i] = roll(dice, (sizes[i] - 1) * dilations[i] + 1);
    }
    attr_set_ints(trial->node, "dilations", dilations, 2);
    attr_set_ints(trial->node, "pads", pads, 4);
    attr_set_int(trial->node, "channels_last", 1);
    Tensor *images = trial_input(trial, LAYER_X, types.x, x, false);
    if (!roll(dice, 5)) // which must reach no result outside its window
        floats_write(images, roll(dice, tensor_count(images)), 1,
                     &(float){roll(dice, 2) ? NAN : INFINITY});
    trial_input(trial, LAYER_WEIGHTS, types.weights, SHAPE(outputs, inputs, sizes[0], sizes[1]),
                true);
    if (!roll(dice, 6))
        trial_quantize(trial, LAYER_WEIGHTS);
    allow_for_large_tiles(trial);
    add_epilogue(trial, types, true);
    return trial;
}

// The windows are as large as the images, or larger.
static Trial *random_tiny_conv(Dice *dice, Types types, bool is_plain) {
    (void)is_plain;
    Trial *trial = trial_new(dice, &op_FusedConv, types.result);
    int64_t groups = PICK(dice, 1, 1, 4, 32),
            channels = groups > 4 ? 1 : PICK(dice, 3, 5, 12, 16, 20);
    int64_t size = PICK(dice, 3, 3, 5, 7), stride = PICK(dice, 1, 1, 2, 3, 4), pad = size / 2;
    size_t axes = 1 + (size_t)roll(dice, size > 3 ? 2 : 3);
    Shape x = SHAPE(2), weights = SHAPE(groups > 1 ? groups * channels : 32, channels);
    for (size_t i = 0; i < axes; i++) {
        shape_push(&x, 1 + roll(dice, size + 1));
        shape_push(&weights, size);
    }
    shape_push(&x, groups * channels);
    attr_set_ints(trial->node, "strides", (int64_t[]){stride, stride, stride}, axes);
    attr_set_ints(trial->node, "pads", (int64_t[]){pad, pad, pad, pad, pad, pad}, 2 * axes);
    attr_set_int(trial->node, "group", groups);
    attr_set_int(trial->node, "channels_last", 1);
    trial_input(trial, LAYER_X, types.x, x, false);
    trial_input(trial, LAYER_WEIGHTS, types.weights, weights, false);
    return trial;
}

static Trial *random_expansion(Dice *dice, Types types, bool is_plain) {
    (void)is_plain;
    Trial *trial = trial_new(dice, &op_FusedExpandingConv, DTYPE_F32);
    int64_t inputs = 1 + roll(dice, 48), channels = 32 + roll(dice, 170);
    Shape x = SHAPE(1 + roll(dice, 3)), weights = SHAPE(channels, 1);
    add_window(trial, 2, &x, &weights, false);
    shape_push(&x, inputs);
    attr_set_int(trial->node, "group", channels);
    attr_set_int(trial->node, "channels_last", 1);
    trial_input(trial, LAYER_X, DTYPE_F32, x, false);
    trial_input(trial, LAYER_WEIGHTS, types.weights, weights, true);
    trial_input(trial, EXPANSION_WEIGHTS, types.weights, SHAPE(channels, inputs, 1, 1), true);
    trial_input(trial, EXPANSION_BIAS, DTYPE_F32, SHAPE(channels), false);
    add_epilogue(trial, types, false);
    return trial;
}

// Softmax is not exact. With half arithmetic its weights are rounded, and so is their gradient.
static Trial *random_attention(Dice *dice, Types types, bool is_plain) {
    (void)is_plain;
    Trial *trial = trial_new(dice, &op_FusedAttention, types.result);
    int64_t heads = PICK(dice, 1, 3), queries = 1 + roll(dice, PICK(dice, 3, 40, 200));
    int64_t keys = 2 + roll(dice, PICK(dice, 150, 150, 900)),
            size = PICK(dice, 16, 1 + roll(dice, 40));
    trial_input(trial, ATTENTION_Q, types.x, SHAPE(2, queries, heads, size), false);
    trial_input(trial, ATTENTION_KEYS, types.x, SHAPE(2, PICK(dice, 1, heads), size, keys), false);
    trial_input(trial, ATTENTION_V, types.x, SHAPE(2, heads, keys, 1 + roll(dice, 40)), false);
    if (roll(dice, 2))
        trial_input(trial, ATTENTION_MASK, types.x, SHAPE(PICK(dice, 1, queries), keys), false);
    attr_set_ints(trial->node, "q_perm", (int64_t[]){0, 2, 1, 3}, 4);
    attr_set_float(trial->node, "scale", 0.0625F);
    trial->tolerance = types.x == DTYPE_F32 ? 1e-5 : types.x == DTYPE_F16 ? 0x1p-9 : 0x1p-6;
    return trial;
}

static Trial *random_quantized(Dice *dice, Types types, bool is_plain) {
    int64_t kind = roll(dice, 10);
    Trial *trial = (kind < 6   ? random_product
                    : kind < 9 ? random_conv
                               : random_expansion)(dice, types, is_plain);
    trial_quantize(trial, LAYER_WEIGHTS);
    if (kind == 9)
        trial_quantize(trial, EXPANSION_WEIGHTS);
    return trial;
}

typedef struct {
    Trial *(*make)(Dice *dice, Types types, bool is_plain);
    int rounds;
    size_t gradients; // the inputs that have one
} Family;

static void sweep(Arena *arena, const char *isa, Family family) {
    if (isa)
        setenv("ONEDNN_MAX_CPU_ISA", isa, 1);
    if (isa && strstr(isa, "AVX512") && isa_in_use() != ISA_AVX512)
        cr_skip_test("this CPU has no AVX-512");
    const char *longer = getenv("AMPC_SWEEP_ROUNDS");
    int64_t rounds = family.rounds * (longer ? strtol(longer, NULL, 10) : 1), on_onednn = 0;
    Dice dice = {.state = 1};
    for (const char *letter = isa; letter && *letter; letter++)
        dice.state += (uint64_t)*letter;
    for (int64_t round = 0; round < rounds; round++) {
        dice.arena = arena_new(arena);
        Contender onednn = contender_new(dice.arena, &ONEDNN_BACKEND);
        Contender own = contender_new(dice.arena, &CPU_BACKEND);
        parallel_set_threads(1 + (int)roll(&dice, 8));
        Types types = random_types(&dice);
        bool is_backward = family.gradients && roll(&dice, 2);
        Trial *trial = family.make(&dice, types, is_backward);
        if (is_backward)
            trial = trial_of_gradient(trial, (size_t)roll(&dice, (int64_t)family.gradients));
        on_onednn += trial_run(trial, &onednn, types.arithmetic) != NULL;
        cr_assert(trial_run(trial, &own, DTYPE_F32));
        arena_free(dice.arena);
    }
    if (isa_in_use() >= ISA_AVX2)
        cr_expect_gt(on_onednn, rounds / 3);
}

#define SWEEP(name, isa)                                                                           \
    TEST(backends, products_##name) {                                                              \
        sweep(arena, isa, (Family){random_product, 120, 2});                                       \
    }                                                                                              \
    TEST(backends, narrow_products_##name) {                                                       \
        sweep(arena, isa, (Family){random_narrow_product, 50, 2});                                 \
    }                                                                                              \
    TEST(backends, product_sums_##name) {                                                          \
        sweep(arena, isa, (Family){random_product_sum, 50, 0});                                    \
    }                                                                                              \
    TEST(backends, convolutions_##name) {                                                          \
        sweep(arena, isa, (Family){random_conv, 250, 2});                                          \
    }                                                                                              \
    TEST(backends, long_convolutions_##name) {                                                     \
        sweep(arena, isa, (Family){random_long_conv, IS_SANITIZED ? 4 : 24, 0});                   \
    }                                                                                              \
    TEST(backends, tiny_convolutions_##name) {                                                     \
        sweep(arena, isa, (Family){random_tiny_conv, 150, 2});                                     \
    }                                                                                              \
    TEST(backends, expansions_##name) {                                                            \
        sweep(arena, isa, (Family){random_expansion, 10, 0});                                      \
    }                                                                                              \
    TEST(backends, quantized_weights_##name) {                                                     \
        sweep(arena, isa, (Family){random_quantized, 60, 0});                                      \
    }                                                                                              \
    TEST(backends, attention_##name) {                                                             \
        sweep(arena, isa, (Family){random_attention, 25, 3});                                      \
    }

SWEEP(as_the_cpu_is, NULL)
#ifdef __x86_64__
SWEEP(on_avx512_bf16, "AVX512_CORE_BF16")
SWEEP(on_avx512, "AVX512_CORE")
SWEEP(on_avx2, "AVX2")
SWEEP(on_sse41, "SSE41")

TEST(backends, one_switch_limits_both) {
    setenv("ONEDNN_MAX_CPU_ISA", "SSE41", 1);
    Trial *trial = random_product(&(Dice){arena}, (Types){DTYPE_F32, DTYPE_F32, DTYPE_F32}, true);
    Contender own = contender_new(arena, &CPU_BACKEND);
    cr_expect_str_eq(trial_run(trial, &own, DTYPE_F32), "ampc sse2");
    cr_expect(!isa_has_kernels_for(DTYPE_BF16) && !isa_has_fast_bf16());
}
#endif

// ---- One backend meeting many shapes

// The shapes end with one of rank 0.
static void check_one_copy(Trial *trial, Shape weights, const Shape *shapes) {
    static const DType TYPES[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16};
    Tensor *x = trial_input(trial, LAYER_X, DTYPE_F32, shapes[0], false);
    for (size_t i = 0; i < 2 * COUNT_OF(TYPES); i++) {
        DType dtype = TYPES[i / 2];
        bool is_half = i % 2 && dtype != DTYPE_F32 && isa_has_kernels_for(dtype);
        Contender contender =
            contender_new(trial->dice->arena, i % 2 ? &ONEDNN_BACKEND : &CPU_BACKEND);
        trial_input(trial, LAYER_WEIGHTS, dtype, weights, true);
        for (const Shape *shape = shapes; shape->rank > 0; shape++) {
            *x = (Tensor){
                .dtype = DTYPE_F32, *shape, random_floats(trial->dice, shape_count(shape))};
            trial_run(trial, &contender, is_half ? dtype : DTYPE_F32);
        }
        cr_assert_eq(packed_weights_count(contender.weights), 1);
    }
}

TEST(backends, a_matrix_is_packed_once_for_any_number_of_rows) {
    check_one_copy(trial_new(&(Dice){arena}, &op_FusedMatMul, DTYPE_F32), SHAPE(1030, 333),
                   (Shape[]){SHAPE(1030), SHAPE(2, 1030), SHAPE(3, 47, 1030), {0}});
}

// oneDNN wants different layouts for these.
TEST(backends, a_filter_is_packed_once_for_any_image) {
    const Shape images[] = {SHAPE(1, 200, 3, 3), SHAPE(1, 200, 14, 14), SHAPE(4, 200, 7, 7),
                            SHAPE(1, 200, 1, 1), SHAPE(1, 200, 2, 50),  {0}};
    Dice dice = {arena};
    for (int64_t groups = 1; groups <= 200; groups += 199) {
        Trial *trial = trial_new(&dice, &op_FusedConv, DTYPE_F32);
        attr_set_int(trial->node, "group", groups);
        attr_set_ints(trial->node, "pads", (int64_t[]){1, 1, 1, 1}, 4);
        if (groups == 1)
            allow_for_large_tiles(trial);
        check_one_copy(trial, SHAPE(200, 200 / groups, 3, 3), images);
    }
}

TEST(backends, lengths_share_a_few_buckets) {
    int64_t buckets = 0;
    for (int64_t size = 1; size <= 4096; size++) {
        int64_t bucket = bucket_size(size);
        cr_assert(bucket >= size && bucket - size <= MAX(15, size / 8), "%d", (int)size);
        cr_assert_eq(bucket_size(bucket), bucket);
        buckets += bucket == size;
    }
    cr_expect_eq(buckets, 52);
}
