// onnxruntime's operators on quantised weights.
#include "ops/contrib/expansion.h"
#include "ops/quantize/groups.h"

const OpDef op_contrib_MatMulNBits = {CONTRIB_OP("MatMulNBits"), .traits = OP_ONE_PRECISION,
                                      .precision = CLASS_ALLOW, .bias_inputs = INPUT(5),
                                      .fixed_inputs = INPUT(2) | INPUT(3)};

const OpDef op_contrib_GatherBlockQuantized = {
    CONTRIB_OP("GatherBlockQuantized"), .precision = CLASS_ALLOW, .fixed_inputs = ALL_INPUTS};

const OpDef op_contrib_QuantizeLinear = {CONTRIB_OP("QuantizeLinear"), .precision = CLASS_DENY,
                                         .exact_inputs = INPUT(1),
                                         .result = {.fallback = DTYPE_U8}};

const OpDef op_contrib_DequantizeLinear = {CONTRIB_OP("DequantizeLinear"), .precision = CLASS_DENY,
                                           .classify = classify_dequantizer,
                                           .fixed_inputs = ALL_INPUTS};
