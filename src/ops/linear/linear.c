#include "ops/op.h"

const OpDef op_Einsum = {"Einsum", .precision = CLASS_ALLOW};

const OpDef op_Conv = {"Conv", .precision = CLASS_ALLOW, .bias_inputs = INPUT(2)};

const OpDef op_ConvTranspose = {"ConvTranspose", .precision = CLASS_ALLOW, .bias_inputs = INPUT(2)};

const OpDef op_Det = {"Det", .precision = CLASS_DENY};
