// onnxruntime's operators on quantised weights. Folding leaves the weights that they expand to as
// codes (passes/fold_quantized.c).
#include <inttypes.h>

#include "ops/contrib/expansion.h"
#include "ops/quantize/groups.h"
#include "ops/quantize/quantize.h"

static int64_t size_attribute(const Node *node, const char *name, int64_t fallback, int64_t least) {
    int64_t size = attr_int(node, name, fallback);
    if (size < least || size > INT32_MAX)
        fail("attribute '%s' must be between %" PRId64 " and %d, but is %" PRId64, name, least,
             INT32_MAX, size);
    return size;
}

static int64_t bits_of(const Node *node) {
    int64_t bits = attr_int(node, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        fail("attribute 'bits' must be 2, 4 or 8, but is %" PRId64, bits);
    return bits;
}

// The first `count` codes in each row of bytes.
static Value *unpacked(Expansion *e, Value *bytes, Value *count) {
    Value *codes = PART(e, "Unpack", bytes, PART(e, "Squeeze", count));
    return with_type(with_int(codes, "bits", bits_of(e->node)), DTYPE_U8);
}

static Value *dequantized(Expansion *e, Value *codes, Value *scales, Value *zeros, int64_t axis,
                          int64_t block) {
    Value *weights = add_part(e, &op_DequantizeBlocks, VALUES(codes, scales, zeros));
    // Only bytes count from their middle when there are no zero points.
    if (!zeros && codes->type.dtype == DTYPE_U8)
        with_int(weights, "zero_point", 1 << (bits_of(e->node) - 1));
    return with_int(with_int(weights, "axis", axis), "block_size", block);
}

// ---- MatMulNBits

enum { NBITS_A, NBITS_CODES, NBITS_SCALES, NBITS_ZEROS, NBITS_GROUPS, NBITS_BIAS };

static Value *reshaped_part(Expansion *e, Value *value, int64_t lines, int64_t length) {
    return PART(e, "Reshape", value, PART_INTS(e, lines, length));
}

static Value *first_along_last_axis(Expansion *e, Value *value, int64_t count) {
    return PART(e, "Slice", value, PART_INTS(e, 0), PART_INTS(e, count), PART_INTS(e, -1));
}

static void expand_matmul(Expansion *e) {
    int64_t depth = size_attribute(e->node, "K", 0, 1),
            columns = size_attribute(e->node, "N", 0, 1);
    int64_t block = size_attribute(e->node, "block_size", 0, 1), bits = bits_of(e->node);
    if (block * bits % 8 != 0)
        fail("a block of %" PRId64 " codes does not fill whole bytes", block);
    int64_t blocks = (depth + block - 1) / block, padded = blocks * block;
    Value *codes = unpacked(e, reshaped_part(e, e->x[NBITS_CODES], columns, padded * bits / 8),
                            PART_INTS(e, padded));
    Value *scales = reshaped_part(e, e->x[NBITS_SCALES], columns, blocks);
    Value *zeros = e->x[NBITS_ZEROS];
    if (zeros && zeros->type.dtype == DTYPE_U8)
        zeros = unpacked(e, reshaped_part(e, zeros, columns, (blocks * bits + 7) / 8),
                         PART_INTS(e, blocks));
    else if (zeros)
        zeros = reshaped_part(e, zeros, columns, blocks);

    Value *weights = NULL;
    if (e->x[NBITS_GROUPS]) { // each step of the depth names its block
        Value *groups = first_along_last_axis(e, e->x[NBITS_GROUPS], depth);
        scales = with_int(PART(e, "Gather", scales, groups), "axis", 1);
        zeros = zeros ? with_int(PART(e, "Gather", zeros, groups), "axis", 1) : NULL;
        weights = dequantized(e, first_along_last_axis(e, codes, depth), scales, zeros, 1, 1);
    } else {
        weights = dequantized(e, codes, scales, zeros, 1, block);
        weights = padded > depth ? first_along_last_axis(e, weights, depth) : weights;
    }
    Value *product = PART(e, "MatMul", e->x[NBITS_A], PART(e, "Transpose", weights));
    e->y[0] = part_plus(e, product, e->x[NBITS_BIAS]);
}

static const char *matmul_lacks(const Node *node) {
    return attr_int(node, "weight_prepacked", 0) ? "weights that are prepacked for a GPU" : NULL;
}

const OpDef op_contrib_MatMulNBits = {CONTRIB_OP("MatMulNBits"),
                                      .traits = OP_ONE_PRECISION,
                                      .precision = CLASS_ALLOW,
                                      .bias_inputs = INPUT(5),
                                      .expand = expand_matmul,
                                      .lacks = matmul_lacks,
                                      .fixed_inputs = INPUT(2) | INPUT(3)};

// ---- GatherBlockQuantized

static void expand_gather(Expansion *e) {
    Value *codes = e->x[0], *indices = e->x[1], *scales = e->x[2], *zeros = e->x[3];
    if (codes->type.dtype == DTYPE_U8) {
        Value *per_byte = PART_INTS(e, 8 / bits_of(e->node));
        codes = unpacked(e, codes, PART(e, "Mul", part_size(e, codes, -1), per_byte));
        zeros = zeros ? unpacked(e, zeros, part_size(e, scales, -1)) : NULL;
    }
    Value *table = dequantized(e, codes, scales, zeros, attr_int(e->node, "quantize_axis", 1),
                               size_attribute(e->node, "block_size", 128, 0));
    e->y[0] =
        with_int(PART(e, "Gather", table, indices), "axis", attr_int(e->node, "gather_axis", 0));
}

const OpDef op_contrib_GatherBlockQuantized = {CONTRIB_OP("GatherBlockQuantized"),
                                               .precision = CLASS_ALLOW, .types = HOLDABLE,
                                               .expand = expand_gather, .fixed_inputs = ALL_INPUTS};

// ---- The standard operators, with types that older opsets lack

static void expand_linear(Expansion *e) {
    Value *result = PART(e, e->node->op_type, e->x[0], e->x[1], e->x[2]);
    e->y[0] = with_type(with_like_attributes(e, result), e->dtype);
}

const OpDef op_contrib_QuantizeLinear = {
    CONTRIB_OP("QuantizeLinear"),       .precision = CLASS_DENY, .exact_inputs = INPUT(1),
    .result = {.fallback = DTYPE_U8},   .types = HOLDABLE,       .expand = expand_linear,
    .fixed_inputs = INPUT(1) | INPUT(2)};

const OpDef op_contrib_DequantizeLinear = {
    CONTRIB_OP("DequantizeLinear"),   .precision = CLASS_DENY,
    .classify = classify_dequantizer, .types = HOLDABLE,
    .expand = expand_linear,          .fixed_inputs = INPUT(1) | INPUT(2)};
