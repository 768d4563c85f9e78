// onnxruntime's normalisations, most of which take in the sum before them.
#include "ops/contrib/expansion.h"

static const float BERT_EPSILON = 1e-12F;

static Value *normalized(Expansion *e, const char *op_type, Value *x, Value *gain, Value *shift) {
    return with_float(PART(e, op_type, x, gain, shift), "epsilon",
                      attr_float(e->node, "epsilon", BERT_EPSILON));
}

// Only onnxruntime's own training reads these.
static const char *lacks_statistics(const Node *node) {
    return is_output_used(node, 1) || is_output_used(node, 2) ? "its statistics as outputs" : NULL;
}

// ---- With a residual

enum { SKIP_X, SKIP_RESIDUAL, SKIP_GAIN, SKIP_SHIFT, SKIP_BIAS, SIMPLIFIED_BIAS = SKIP_SHIFT };
enum { SKIP_SUM = 3 };

// The bias comes first, as in the epilogue of the product that will take both in.
static Value *residual_sum(Expansion *e, Value *bias) {
    return e->y[SKIP_SUM] = PART(e, "Add", part_plus(e, e->x[SKIP_X], bias), e->x[SKIP_RESIDUAL]);
}

static void expand_skip_norm(Expansion *e) {
    e->y[0] = normalized(e, "LayerNormalization", residual_sum(e, e->x[SKIP_BIAS]), e->x[SKIP_GAIN],
                         e->x[SKIP_SHIFT]);
}

const OpDef op_contrib_SkipLayerNormalization = {
    CONTRIB_OP("SkipLayerNormalization"), .precision = CLASS_DENY,
    .bias_inputs = INPUT(SKIP_SHIFT) | INPUT(SKIP_BIAS), .expand = expand_skip_norm,
    .lacks = lacks_statistics};

static void expand_skip_rms_norm(Expansion *e) {
    e->y[0] = normalized(e, "RMSNormalization", residual_sum(e, e->x[SIMPLIFIED_BIAS]),
                         e->x[SKIP_GAIN], NULL);
}

const OpDef op_contrib_SkipSimplifiedLayerNormalization = {
    CONTRIB_OP("SkipSimplifiedLayerNormalization"), .precision = CLASS_DENY,
    .bias_inputs = INPUT(SIMPLIFIED_BIAS), .expand = expand_skip_rms_norm,
    .lacks = lacks_statistics};

// ---- SimplifiedLayerNormalization, which onnxruntime keeps in the standard domain

static void expand_rms_norm(Expansion *e) {
    e->y[0] = with_like_attributes(e, PART(e, "RMSNormalization", e->x[0], e->x[1]));
}

const OpDef op_contrib_SimplifiedLayerNormalization = {
    "SimplifiedLayerNormalization",
    .traits = OP_ONE_PRECISION,
    .precision = CLASS_DENY,
    .result = {.attribute = "stash_type", .fallback = DTYPE_F32, .is_fixed = true},
    .expand = expand_rms_norm,
    .lacks = lacks_statistics};

// ---- EmbedLayerNormalization

enum { IDS, SEGMENT_IDS, WORDS, PLACES, SEGMENTS, GAIN, SHIFT, MASK, POSITION_IDS };

// Of each row's tokens that are no padding, or 0 without a mask.
static Value *row_lengths(Expansion *e) {
    Value *zero = part_scalar(e, DTYPE_I32, 0);
    if (!e->x[MASK])
        return PART(e, "Expand", zero, part_size(e, e->x[IDS], 0));
    Value *is_token = PART(e, "Equal", e->x[MASK], part_scalar(e, DTYPE_I32, 1));
    return with_int(PART(e, "ReduceSum", part_cast(e, is_token, DTYPE_I32), PART_INTS(e, 1)),
                    "keepdims", 0);
}

static void expand_embedding(Expansion *e) {
    Value **x = e->x;
    if (!x[SEGMENT_IDS] != !x[SEGMENTS])
        fail("segment_ids and segment_embedding must be given together");
    Value *positions =
        x[POSITION_IDS] ? x[POSITION_IDS] : part_count_to(e, part_size(e, x[IDS], 1));
    Value *words = PART(e, "Gather", x[WORDS], x[IDS]);
    Value *sum = PART(e, "Add", words, PART(e, "Gather", x[PLACES], positions));
    if (x[SEGMENTS])
        sum = PART(e, "Add", sum, PART(e, "Gather", x[SEGMENTS], x[SEGMENT_IDS]));
    e->y[0] = normalized(e, "LayerNormalization", sum, x[GAIN], x[SHIFT]);
    e->y[1] = row_lengths(e);
    e->y[2] = sum;
}

// It holds a model's largest weight, which would otherwise be widened whole.
const OpDef op_contrib_EmbedLayerNormalization = {
    CONTRIB_OP("EmbedLayerNormalization"), .precision = CLASS_ALLOW, .bias_inputs = INPUT(SHIFT),
    .expand = expand_embedding};

// ---- GroupNorm, of images

static Value *transposed_if(Expansion *e, bool is_wanted, Value *x, const int64_t perm[4]) {
    return is_wanted ? with_ints(PART(e, "Transpose", x), "perm", (Ints){perm, 4}) : x;
}

static void expand_group_norm(Expansion *e) {
    bool is_last = attr_int(e->node, "channels_last", 1);
    Value *x = transposed_if(e, is_last, e->x[0], (int64_t[]){0, 3, 1, 2});
    Value *y = PART(e, "GroupNormalization", part_cast(e, x, DTYPE_F32),
                    part_cast(e, e->x[1], DTYPE_F32), part_cast(e, e->x[2], DTYPE_F32));
    with_int(with_like_attributes(e, y), "num_groups", attr_int(e->node, "groups", 0));
    y = attr_int(e->node, "activation", 0) ? PART(e, "Swish", y) : y;
    e->y[0] = transposed_if(e, is_last, y, (int64_t[]){0, 2, 3, 1});
}

static const char *group_norm_lacks(const Node *node) {
    int64_t activation = attr_int(node, "activation", 0);
    return activation == 0 || activation == 1 ? NULL : "an activation other than SiLU";
}

const OpDef op_contrib_GroupNorm = {CONTRIB_OP("GroupNorm"), .precision = CLASS_DENY,
                                    .fp32_inputs = INPUT(1) | INPUT(2), .expand = expand_group_norm,
                                    .lacks = group_norm_lacks};
