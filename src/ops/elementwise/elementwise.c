#include "ops/op.h"

const OpDef op_Add = {"Add", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Sub = {"Sub", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Mul = {"Mul", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Sum = {"Sum", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Mean = {"Mean", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Max = {"Max", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Min = {"Min", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Neg = {"Neg", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Abs = {"Abs", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Sqrt = {"Sqrt", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Clip = {"Clip", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Floor = {"Floor", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Ceil = {"Ceil", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Round = {"Round", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Relu = {"Relu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_LeakyRelu = {"LeakyRelu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_PRelu = {"PRelu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Elu = {"Elu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Selu = {"Selu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Celu = {"Celu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Gelu = {"Gelu", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Mish = {"Mish", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Swish = {"Swish", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_HardSwish = {"HardSwish", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Softplus = {"Softplus", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Softsign = {"Softsign", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Shrink = {"Shrink", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_ThresholdedRelu = {"ThresholdedRelu", .traits = OP_ELEMENTWISE,
                                  .precision = CLASS_FOLLOW};

const OpDef op_Asin = {"Asin", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Acos = {"Acos", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Atan = {"Atan", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Asinh = {"Asinh", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Acosh = {"Acosh", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Atanh = {"Atanh", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Erf = {"Erf", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_And = {"And", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Or = {"Or", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Xor = {"Xor", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Not = {"Not", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_BitShift = {"BitShift", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_BitwiseAnd = {"BitwiseAnd", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_BitwiseOr = {"BitwiseOr", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_BitwiseXor = {"BitwiseXor", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_BitwiseNot = {"BitwiseNot", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW};

const OpDef op_Div = {"Div", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW,
                      .divisor_inputs = INPUT(1)};

const OpDef op_Mod = {"Mod", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW,
                      .divisor_inputs = INPUT(1)};

const OpDef op_Reciprocal = {"Reciprocal", .traits = OP_ELEMENTWISE, .precision = CLASS_FOLLOW,
                             .divisor_inputs = INPUT(0)};

const OpDef op_Sigmoid = {"Sigmoid", .traits = OP_ELEMENTWISE | OP_SATURATES,
                          .precision = CLASS_FOLLOW};

const OpDef op_Tanh = {"Tanh", .traits = OP_ELEMENTWISE | OP_SATURATES, .precision = CLASS_FOLLOW};

const OpDef op_HardSigmoid = {"HardSigmoid", .traits = OP_ELEMENTWISE | OP_SATURATES,
                              .precision = CLASS_FOLLOW};

const OpDef op_Sign = {"Sign", .traits = OP_ELEMENTWISE | OP_SATURATES, .precision = CLASS_FOLLOW};

const OpDef op_Equal = {"Equal", .traits = OP_ELEMENTWISE | OP_SATURATES,
                        .precision = CLASS_FOLLOW};

const OpDef op_Less = {"Less", .traits = OP_ELEMENTWISE | OP_SATURATES, .precision = CLASS_FOLLOW};

const OpDef op_LessOrEqual = {"LessOrEqual", .traits = OP_ELEMENTWISE | OP_SATURATES,
                              .precision = CLASS_FOLLOW};

const OpDef op_Greater = {"Greater", .traits = OP_ELEMENTWISE | OP_SATURATES,
                          .precision = CLASS_FOLLOW};

const OpDef op_GreaterOrEqual = {"GreaterOrEqual", .traits = OP_ELEMENTWISE | OP_SATURATES,
                                 .precision = CLASS_FOLLOW};

const OpDef op_IsNaN = {"IsNaN", .traits = OP_ELEMENTWISE | OP_SATURATES,
                        .precision = CLASS_FOLLOW};

const OpDef op_IsInf = {"IsInf", .traits = OP_ELEMENTWISE | OP_SATURATES,
                        .precision = CLASS_FOLLOW};

const OpDef op_Exp = {"Exp", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY};

const OpDef op_Log = {"Log", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY};

const OpDef op_Pow = {"Pow", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY};

const OpDef op_Sinh = {"Sinh", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY};

const OpDef op_Cosh = {"Cosh", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY};

const OpDef op_Sin = {"Sin", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY,
                      .exact_inputs = INPUT(0)};

const OpDef op_Cos = {"Cos", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY,
                      .exact_inputs = INPUT(0)};

const OpDef op_Tan = {"Tan", .traits = OP_ELEMENTWISE, .precision = CLASS_DENY,
                      .exact_inputs = INPUT(0)};

const OpDef op_Where = {"Where", .traits = OP_ELEMENTWISE | OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Cast = {"Cast", .traits = OP_ELEMENTWISE | OP_TAKES_HALF, .precision = CLASS_FOLLOW,
                       .result = {.attribute = "to"}};

const OpDef op_CastLike = {"CastLike", .traits = OP_TAKES_HALF, .precision = CLASS_FOLLOW};

const OpDef op_BitCast = {"BitCast", .traits = OP_KEEPS_TYPES | OP_TAKES_HALF,
                          .precision = CLASS_DENY, .result = {.attribute = "to", .is_fixed = true}};
