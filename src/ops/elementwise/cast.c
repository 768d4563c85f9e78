// Changes of element type.
#include "ops/gradient.h"

static void run_cast(const OpCall *call) {
    const Tensor *in = call->in[0], *out = call->out[0];
    convert_elements(out->dtype, out->data, in->dtype, in->data, tensor_count(in));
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
    if (dtype_size(from) != dtype_size(to))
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
                          .fixed_inputs = ALL_INPUTS};
