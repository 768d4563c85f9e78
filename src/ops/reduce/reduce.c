#include "ops/op.h"

const OpDef op_ReduceL1 = {"ReduceL1", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceL2 = {"ReduceL2", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceLogSum = {"ReduceLogSum", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceLogSumExp = {"ReduceLogSumExp", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceMax = {"ReduceMax", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceMean = {"ReduceMean", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceMin = {"ReduceMin", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceProd = {"ReduceProd", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceSum = {"ReduceSum", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_ReduceSumSquare = {"ReduceSumSquare", .traits = OP_REDUCES, .precision = CLASS_DENY};

const OpDef op_CumSum = {"CumSum", .precision = CLASS_DENY};

const OpDef op_CumProd = {"CumProd", .precision = CLASS_DENY};

const OpDef op_ArgMax = {"ArgMax", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_ArgMin = {"ArgMin", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_Hardmax = {"Hardmax", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};
