// The part of constant folding that keeps quantised weights as codes.
#pragma once

#include "ops/op.h"

// The result of a shaped call on constants, as a literal that shares the bytes of input 0. Null if
// it has to be computed.
const Literal *fold_to_codes(const OpCall *call);
