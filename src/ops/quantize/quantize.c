#include "ops/op.h"

const OpDef op_QuantizeLinear = {"QuantizeLinear", .precision = CLASS_DENY,
                                 .exact_inputs = INPUT(1),
                                 .result = {.attribute = "output_dtype", .fallback = DTYPE_U8}};

const OpDef op_DequantizeLinear = {"DequantizeLinear", .precision = CLASS_DENY,
                                   .result = {.attribute = "output_dtype", .like = INPUT(1)}};

const OpDef op_DynamicQuantizeLinear = {"DynamicQuantizeLinear", .precision = CLASS_DENY};

const OpDef op_QLinearConv = {"QLinearConv", .precision = CLASS_DENY};

const OpDef op_QLinearMatMul = {"QLinearMatMul", .precision = CLASS_DENY};

const OpDef op_MatMulInteger = {"MatMulInteger", .precision = CLASS_DENY};

const OpDef op_ConvInteger = {"ConvInteger", .precision = CLASS_DENY};
