#include "ops/op.h"

const OpDef op_RNN = {"RNN", .precision = CLASS_ALLOW, .bias_inputs = INPUT(3)};

const OpDef op_GRU = {"GRU", .precision = CLASS_ALLOW, .bias_inputs = INPUT(3)};

const OpDef op_LSTM = {"LSTM", .precision = CLASS_ALLOW, .bias_inputs = INPUT(3)};

const OpDef op_Attention = {"Attention", .traits = OP_ONE_PRECISION, .precision = CLASS_FOLLOW};

const OpDef op_RotaryEmbedding = {"RotaryEmbedding", .precision = CLASS_FOLLOW};
