#include "ops/op.h"

const OpDef op_Resize = {"Resize", .precision = CLASS_FOLLOW, .exact_inputs = INPUT(1) | INPUT(2)};

const OpDef op_Upsample = {"Upsample", .precision = CLASS_FOLLOW, .exact_inputs = INPUT(1)};

const OpDef op_GridSample = {"GridSample", .precision = CLASS_FOLLOW, .exact_inputs = INPUT(1)};

const OpDef op_RoiAlign = {"RoiAlign", .precision = CLASS_DENY, .exact_inputs = INPUT(1)};

const OpDef op_MaxRoiPool = {"MaxRoiPool", .precision = CLASS_DENY, .exact_inputs = INPUT(1)};

const OpDef op_AffineGrid = {"AffineGrid", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_NonMaxSuppression = {"NonMaxSuppression", .precision = CLASS_DENY,
                                    .exact_inputs = ALL_INPUTS};

const OpDef op_DeformConv = {"DeformConv", .precision = CLASS_DENY, .exact_inputs = INPUT(2)};

const OpDef op_Col2Im = {"Col2Im", .precision = CLASS_FOLLOW};
