// DequantizePacked, for GGUF's formats. Each stores its elements in blocks of a fixed size, and
// divides a block into equal groups, in which element = scale * code + offset.
#include <math.h>

#include "base/half.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"
#include "ops/movement/arguments.h"

enum { MOST_ELEMENTS = 256, MOST_GROUPS = 16 }; // in a block

// Numbers of a few bits, from byte `at` on. Each `span` bytes hold the next `span` numbers in their
// lowest bits, the following `span` above those, and so on until they are full.
typedef struct {
    int at, bits, span;
} Field;

// Integers whose low and high bits may lie apart. They count from `zero`, or select a level.
typedef struct {
    Field low, high;
    int zero;
    const int8_t *levels;
} Integers;

typedef struct {
    int8_t codes[MOST_ELEMENTS];
    float scales[MOST_GROUPS], offsets[MOST_GROUPS];
} Unpacked;

typedef struct Format Format;
// Fills in the scales and any offsets, and the codes if the format does not describe them.
typedef void Reader(const Format *format, const uint8_t *block, Unpacked *to);

struct Format {
    const char *name;
    int elements, bytes, groups;
    Reader *read;
    int scale_at; // of the block's own scale
    Integers codes, group_scales;
};

// ---- Bits

// Takes `step` bytes at a time, side by side in one word.
INLINED void add_field_by(size_t step, Field field, const uint8_t *block, int count, int shift,
                          int8_t *restrict to) {
    const uint8_t *from = block + field.at;
    uint64_t mask = UINT64_MAX / 255 * ((1U << field.bits) - 1);
    for (const int8_t *end = to + count; to < end; from += field.span) {
        for (int plane = 0; plane < 8; plane += field.bits, to += field.span) {
            for (size_t i = 0; i < (size_t)field.span; i += step) {
                uint64_t stored = 0, numbers = 0;
                memcpy(&stored, from + i, step);
                memcpy(&numbers, to + i, step);
                numbers |= (stored >> plane & mask) << shift;
                memcpy(to + i, &numbers, step);
            }
        }
    }
}

INLINED void add_field(Field field, const uint8_t *block, int count, int shift, int8_t *to) {
    if (field.span == 1) // as a constant, which removes the inner loop
        add_field_by(1, (Field){field.at, field.bits, 1}, block, count, shift, to);
    else if (field.span % 8 == 0)
        add_field_by(8, field, block, count, shift, to);
    else
        add_field_by(1, field, block, count, shift, to);
}

// A whole byte is signed.
VECTORIZED static void read_integers(const Integers *layout, const uint8_t *block, int count,
                                     int8_t *restrict to) {
    const Integers stored = *layout;
    memset(to, 0, (size_t)count);
    add_field(stored.low, block, count, 0, to);
    if (stored.high.bits)
        add_field(stored.high, block, count, stored.low.bits, to);
    for (int i = 0; i < count; i++)
        to[i] = (int8_t)(to[i] - stored.zero);
    for (int i = 0; stored.levels && i < count; i++)
        to[i] = stored.levels[to[i]];
}

static float fp16_at(const uint8_t *bytes) {
    return half_to_float(HALF_FP16, (uint16_t)(bytes[0] | bytes[1] << 8));
}

// ---- Scales

static void one_scale(const Format *format, const uint8_t *block, Unpacked *to) {
    to->scales[0] = fp16_at(block + format->scale_at);
}

static void scale_and_offset(const Format *format, const uint8_t *block, Unpacked *to) {
    one_scale(format, block, to);
    to->offsets[0] = fp16_at(block + format->scale_at + 2);
}

static void fp32_scale(const Format *format, const uint8_t *block, Unpacked *to) {
    memcpy(to->scales, block + format->scale_at, sizeof(float));
}

static void scale_per_group(const Format *format, const uint8_t *block, Unpacked *to) {
    int8_t multiples[MOST_GROUPS];
    read_integers(&format->group_scales, block, format->groups, multiples);
    float unit = fp16_at(block + format->scale_at);
    for (int i = 0; i < format->groups; i++)
        to->scales[i] = unit * (float)multiples[i];
}

// The multiples are those of all the scales, and then those of all the offsets.
static void set_affine_groups(const Format *format, const uint8_t *block, const int8_t *multiples,
                              Unpacked *to) {
    float scale = fp16_at(block + format->scale_at), offset = fp16_at(block + format->scale_at + 2);
    for (int i = 0; i < format->groups; i++) {
        to->scales[i] = scale * (float)multiples[i];
        to->offsets[i] = -(offset * (float)multiples[format->groups + i]);
    }
}

static void affine_4_bits(const Format *format, const uint8_t *block, Unpacked *to) {
    int8_t multiples[2 * MOST_GROUPS];
    read_integers(&format->group_scales, block, 2 * format->groups, multiples);
    set_affine_groups(format, block, multiples, to);
}

// Eight bytes hold the first four multiples of each kind, and above them the high bits of the
// last four. The low bits of those follow in four more bytes.
static void affine_6_bits(const Format *format, const uint8_t *block, Unpacked *to) {
    const uint8_t *bytes = block + format->scale_at + 4;
    int8_t multiples[2 * MOST_GROUPS] = {0};
    for (int kind = 0; kind < 2; kind++) {
        for (int i = 0; i < 4; i++) {
            int shared = bytes[4 * kind + i], low = bytes[8 + i] >> 4 * kind & 15;
            multiples[8 * kind + i] = (int8_t)(shared & 63);
            multiples[8 * kind + 4 + i] = (int8_t)(shared >> 6 << 4 | low);
        }
    }
    set_affine_groups(format, block, multiples, to);
}

// These two are halved, since the levels of a 4-bit float are doubled to be integers.
static void e8m0_scale(const Format *format, const uint8_t *block, Unpacked *to) {
    to->scales[0] = ldexpf(0.5f, block[format->scale_at] - 127);
}

static void e4m3_scales(const Format *format, const uint8_t *block, Unpacked *to) {
    enum { NOT_A_NUMBER = 0x7f }; // which counts as 0
    for (int i = 0; i < format->groups; i++) {
        int byte = block[format->scale_at + i], exponent = byte >> 3 & 15;
        int significand = byte == NOT_A_NUMBER ? 0 : (exponent ? 8 : 0) + (byte & 7);
        to->scales[i] = ldexpf((float)significand / 16, MAX(exponent, 1) - 7);
    }
}

// A byte is a fraction of 256, whose digits in base 3 are the codes.
static void ternary_digits(const Format *format, const uint8_t *block, Unpacked *to) {
    static const struct { int span, digits; } PARTS[] = {{32, 5}, {16, 5}, {4, 4}};
    one_scale(format, block, to);
    int8_t *code = to->codes;
    for (size_t part = 0; part < COUNT_OF(PARTS); block += PARTS[part++].span)
        for (int digit = 0, power = 1; digit < PARTS[part].digits; digit++, power *= 3)
            for (int i = 0; i < PARTS[part].span; i++)
                *code++ = (int8_t)((uint8_t)(block[i] * power) * 3 / 256 - 1);
}

// ---- Formats

static const int8_t SIGNS[] = {-1, 1};
static const int8_t FP4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
static const int8_t IQ4[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                             1,    13,   25,  38,  53,  69,  89,  113};

// The formats iq1 to iq3 are missing. Their codes select vectors from large codebooks.
static const Format FORMATS[] = {
    {"gguf:q1_0", 128, 18, 1, one_scale, 0, {{2, 1, 1}, .levels = SIGNS}},
    {"gguf:q2_0", 64, 18, 1, one_scale, 0, {{2, 2, 1}, .zero = 1}},
    {"gguf:q4_0", 32, 18, 1, one_scale, 0, {{2, 4, 16}, .zero = 8}},
    {"gguf:q4_1", 32, 20, 1, scale_and_offset, 0, {{4, 4, 16}}},
    {"gguf:q5_0", 32, 22, 1, one_scale, 0, {{6, 4, 16}, {2, 1, 1}, 16}},
    {"gguf:q5_1", 32, 24, 1, scale_and_offset, 0, {{8, 4, 16}, {4, 1, 1}}},
    {"gguf:q8_0", 32, 34, 1, one_scale, 0, {{2, 8, 32}}},
    {"gguf:q8_1", 32, 36, 1, one_scale, 0, {{4, 8, 32}}},
    {"gguf:q2_k", 256, 84, 16, affine_4_bits, 80, {{16, 2, 32}}, {{0, 4, 16}}},
    {"gguf:q3_k",
     256,
     110,
     16,
     scale_per_group,
     108,
     {{32, 2, 32}, {0, 1, 32}, 4},
     .group_scales = {{96, 4, 8}, {104, 2, 4}, 32}},
    {"gguf:q4_k", 256, 144, 8, affine_6_bits, 0, {{16, 4, 32}}},
    {"gguf:q5_k", 256, 176, 8, affine_6_bits, 0, {{48, 4, 32}, {16, 1, 32}}},
    {"gguf:q6_k",
     256,
     210,
     16,
     scale_per_group,
     208,
     {{0, 4, 64}, {128, 2, 32}, 32},
     .group_scales = {{192, 8, 16}}},
    {"gguf:q8_k", 256, 292, 1, fp32_scale, 0, {{4, 8, 256}}},
    {"gguf:iq4_nl", 32, 18, 1, one_scale, 0, {{2, 4, 16}, .levels = IQ4}},
    {"gguf:iq4_xs",
     256,
     136,
     8,
     scale_per_group,
     0,
     {{8, 4, 16}, .levels = IQ4},
     .group_scales = {{4, 4, 1}, {2, 2, 1}, 32}},
    {"gguf:tq1_0", 256, 54, 1, ternary_digits, 52},
    {"gguf:tq2_0", 256, 66, 1, one_scale, 64, {{0, 2, 32}, .zero = 1}},
    {"gguf:mxfp4", 32, 17, 1, e8m0_scale, 0, {{1, 4, 16}, .levels = FP4}},
    {"gguf:nvfp4", 64, 36, 4, e4m3_scales, 0, {{4, 4, 8}, .levels = FP4}},
};

// Null if there is none of that name.
static const Format *format_of(const Node *node) {
    attr_required(node, "format", ATTR_STRING);
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (same(FORMATS[i].name, attr_string(node, "format", "")))
            return &FORMATS[i];
    return NULL;
}

// ---- The operator

static const char *dequantize_lacks(const Node *node) {
    return format_of(node) ? NULL : attr_string(node, "format", "");
}

static void dequantize_shape(const OpCall *call) {
    const Format *format = format_of(call->node);
    if (!dtype_in(call->out[0]->dtype, FLOATS))
        fail("attribute 'output_dtype' must be a floating-point type, but is %s",
             dtype_name(call->out[0]->dtype));
    Ints dims = attr_ints(call->node, "shape");
    Shape shape = shape_from(dims.items, dims.count);
    int64_t count = dims_count(dims.items, dims.count);
    if (shape.rank == 0 || shape.dims[shape.rank - 1] % format->elements != 0)
        fail("the last axis of shape %s must be a multiple of %s's %d elements",
             shape_text(&shape).chars, format->name, format->elements);
    expect_shape("x", call->in[0], SHAPE(dim_product(count / format->elements, format->bytes)));
    call->out[0]->shape = shape;
}

VECTORIZED static void decode_block(const Format *format, const uint8_t *block, float *restrict y) {
    Unpacked unpacked;
    for (int group = 0; group < format->groups; group++)
        unpacked.offsets[group] = -0.0f; // adding it changes no sign of zero
    if (format->codes.low.bits)
        read_integers(&format->codes, block, format->elements, unpacked.codes);
    format->read(format, block, &unpacked);
    int size = format->elements / format->groups;
    for (int group = 0; group < format->groups; group++)
        for (int i = group * size; i < (group + 1) * size; i++)
            y[i] = unpacked.scales[group] * (float)unpacked.codes[i] + unpacked.offsets[group];
}

static void decode_blocks(void *context, int64_t begin, int64_t end) {
    const OpCall *call = context;
    const Format *format = format_of(call->node);
    float buffer[MOST_ELEMENTS];
    for (int64_t block = begin; block < end; block++) {
        int64_t first = block * format->elements;
        float *y = floats_target(call->out[0], first, buffer);
        decode_block(format, element_at(call->in[0], block * format->bytes), y);
        floats_write(call->out[0], first, format->elements, y);
    }
}

static void dequantize_run(const OpCall *call) {
    const Format *format = format_of(call->node);
    parallel_for(tensor_count(call->in[0]) / format->bytes, grain_for(format->elements),
                 decode_blocks, (void *)call);
}

// It follows, because a half result is the same as a Cast of the fp32 one.
const OpDef op_DequantizePacked = {
    "DequantizePacked",        .traits = OP_ANY_FLOATS,
    .precision = CLASS_FOLLOW, .result = {.attribute = "output_dtype", .fallback = DTYPE_F32},
    .shape = dequantize_shape, .run = dequantize_run,
    .lacks = dequantize_lacks};
