// Changes of element type.
#include "ops/gradient.h"

static MinifloatRounding rounding_of(const Node *node) {
    static const char *const MODES[] = {
        [EXPONENT_UP] = "up", [EXPONENT_DOWN] = "down", [EXPONENT_NEAREST] = "nearest", NULL};
    return (MinifloatRounding){!attr_int(node, "saturate", 1),
                               (ExponentRounding)attr_choice(node, "round_mode", MODES)};
}

static void run_cast(const OpCall *call) {
    const Tensor *in = call->in[0], *out = call->out[0];
    convert_rounding(out->dtype, out->data, in->dtype, in->data, tensor_count(in),
                     dtype_in(out->dtype, MINIFLOATS) ? rounding_of(call->node)
                                                      : (MinifloatRounding){0});
}

const OpDef op_Cast = {"Cast",
                       .traits = OP_ELEMENTWISE | OP_CONVERTS | OP_TAKES_HALF,
                       .precision = CLASS_FOLLOW,
                       .result = {.attribute = "to"},
                       .shape = shape_like_input,
                       .run = run_cast,
                       .gradient = identity_gradient};

const OpDef op_CastLike = {"CastLike",
                           .traits = OP_CONVERTS | OP_TAKES_HALF,
                           .precision = CLASS_FOLLOW,
                           .shape = shape_like_input,
                           .run = run_cast,
                           .gradient = identity_gradient,
                           .fixed_inputs = INPUT(1)};

static void shape_bit_cast(const OpCall *call) {
    DType from = call->in[0]->dtype, to = call->out[0]->dtype;
    if (dtype_bits(from) != dtype_bits(to))
        fail("%s cannot be read as %s, which has another width", dtype_name(from), dtype_name(to));
    shape_like_input(call);
}

static void run_bit_cast(const OpCall *call) {
    const Tensor *in = call->in[0], *out = call->out[0];
    memcpy(out->data, in->data, tensor_size(out));
}

const OpDef op_BitCast = {"BitCast",
                          .traits = OP_KEEPS_TYPES | OP_TAKES_HALF,
                          .precision = CLASS_DENY,
                          .result = {.attribute = "to", .is_fixed = true},
                          .shape = shape_bit_cast,
                          .run = run_bit_cast,
                          .types = HOLDABLE,
                          .fixed_inputs = ALL_INPUTS};
