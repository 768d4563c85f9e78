// Gemm in two steps, so that a backend can replace the first alone.
#pragma once

#include "ops/linear/matrix.h"
#include "ops/op.h"

// Y = A * B, with transA and transB in the strides. Fails if the shapes do not fit.
Product gemm_product(const OpCall *call);
// Y = alpha * Y + beta * C
void gemm_finish(const OpCall *call);
