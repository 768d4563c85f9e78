#include "ops/op.h"

const OpDef op_Pad = {"Pad", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_CenterCropPad = {"CenterCropPad", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Trilu = {"Trilu", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_TensorScatter = {"TensorScatter", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Scatter = {"Scatter", .precision = CLASS_FOLLOW};

const OpDef op_ScatterElements = {"ScatterElements", .precision = CLASS_FOLLOW};

const OpDef op_ScatterND = {"ScatterND", .precision = CLASS_FOLLOW};

const OpDef op_TopK = {"TopK", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_NonZero = {"NonZero", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_Unique = {"Unique", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};
