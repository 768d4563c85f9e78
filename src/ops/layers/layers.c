#include "ops/op.h"

const OpDef op_MaxPool = {"MaxPool", .precision = CLASS_FOLLOW};

const OpDef op_AveragePool = {"AveragePool", .precision = CLASS_FOLLOW};

const OpDef op_GlobalMaxPool = {"GlobalMaxPool", .precision = CLASS_FOLLOW};

const OpDef op_MaxUnpool = {"MaxUnpool", .precision = CLASS_FOLLOW};

const OpDef op_LpPool = {"LpPool", .precision = CLASS_DENY};

const OpDef op_GlobalAveragePool = {"GlobalAveragePool", .traits = OP_REDUCES,
                                    .precision = CLASS_DENY};

const OpDef op_GlobalLpPool = {"GlobalLpPool", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_Softmax = {"Softmax", .precision = CLASS_DENY};

const OpDef op_LogSoftmax = {"LogSoftmax", .precision = CLASS_DENY};

const OpDef op_BatchNormalization = {"BatchNormalization", .precision = CLASS_DENY};

const OpDef op_InstanceNormalization = {"InstanceNormalization", .precision = CLASS_DENY};

const OpDef op_GroupNormalization = {"GroupNormalization", .precision = CLASS_DENY};

const OpDef op_RMSNormalization = {"RMSNormalization", .precision = CLASS_DENY};

const OpDef op_LpNormalization = {"LpNormalization", .precision = CLASS_DENY};

const OpDef op_LRN = {"LRN", .precision = CLASS_DENY};

const OpDef op_NegativeLogLikelihoodLoss = {"NegativeLogLikelihoodLoss", .precision = CLASS_DENY};

const OpDef op_SoftmaxCrossEntropyLoss = {"SoftmaxCrossEntropyLoss", .precision = CLASS_DENY};

const OpDef op_LayerNormalization = {
    "LayerNormalization", .precision = CLASS_DENY,
    .result = {.attribute = "stash_type", .fallback = DTYPE_F32, .is_fixed = true}};

const OpDef op_MeanVarianceNormalization = {"MeanVarianceNormalization", .traits = OP_KEEPS_TYPES,
                                            .precision = CLASS_DENY};
