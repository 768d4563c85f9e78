// onnxruntime's forms of GELU, and its RotaryEmbedding.
#include "ops/contrib/expansion.h"

static void expand_gelu(Expansion *e) {
    e->y[0] = PART(e, "Gelu", part_plus(e, e->x[0], e->x[1]));
}

const OpDef op_contrib_Gelu = {CONTRIB_OP("Gelu"), .traits = OP_ELEMENTWISE,
                               .precision = CLASS_FOLLOW, .expand = expand_gelu};

const OpDef op_contrib_BiasGelu = {CONTRIB_OP("BiasGelu"), .precision = CLASS_FOLLOW,
                                   .bias_inputs = INPUT(1), .expand = expand_gelu};

static void expand_fast_gelu(Expansion *e) {
    expand_gelu(e);
    attr_set_string(e->y[0]->producer, "approximate", "tanh");
}

const OpDef op_contrib_FastGelu = {CONTRIB_OP("FastGelu"), .precision = CLASS_FOLLOW,
                                   .bias_inputs = INPUT(1), .expand = expand_fast_gelu};

static void expand_quick_gelu(Expansion *e) {
    e->y[0] = with_float(PART(e, "Swish", e->x[0]), "alpha", attr_float(e->node, "alpha", 1.702F));
}

const OpDef op_contrib_QuickGelu = {CONTRIB_OP("QuickGelu"), .traits = OP_ELEMENTWISE,
                                    .precision = CLASS_FOLLOW, .expand = expand_quick_gelu};

// ---- RotaryEmbedding

enum { IN_X, IN_POSITIONS, IN_COS, IN_SIN };

// A single position is that of the first token, and the others follow it.
static Value *positions_of_tokens(Expansion *e) {
    Value *is_single =
        PART(e, "Equal", PART(e, "Size", e->x[IN_POSITIONS]), part_scalar(e, DTYPE_I64, 1));
    Value *steps = PART(e, "Mul", part_count_to(e, part_size(e, e->x[IN_X], -2)),
                        part_cast(e, is_single, DTYPE_I64));
    return PART(e, "Add", e->x[IN_POSITIONS], PART(e, "Unsqueeze", steps, PART_INTS(e, 0)));
}

static void expand_rotary(Expansion *e) {
    Value *turned =
        PART(e, "RotaryEmbedding", e->x[IN_X], e->x[IN_COS], e->x[IN_SIN], positions_of_tokens(e));
    e->y[0] = with_int(with_like_attributes(e, turned), "fits_table", 1);
}

static const char *rotary_lacks(const Node *node) {
    return attr_int(node, "is_packed_batching", 0) ? "is_packed_batching" : NULL;
}

const OpDef op_contrib_RotaryEmbedding = {CONTRIB_OP("RotaryEmbedding"), .precision = CLASS_FOLLOW,
                                          .expand = expand_rotary, .lacks = rotary_lacks,
                                          .fixed_inputs = INPUT(IN_COS) | INPUT(IN_SIN)};
