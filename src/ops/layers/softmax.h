// Softmax for the operators that contain one.
#pragma once

#include "ops/layers/lines.h"
#include "ops/op.h"

// Minus infinity for an empty row. NaN is passed over, since it spreads through the sum anyway.
float row_max(const float *x, int64_t count);
// y = exp(x - shift), which may overwrite x. Returns the sum.
double row_exponentials(float *y, const float *x, int64_t count, float shift);
void row_scale(float *y, int64_t count, float factor);

// `y` has the shape and the type of `x`: fp32 or fp64. Threaded.
void softmax_along(void *y, const Tensor *x, int axis, bool takes_log);
void log_softmax_along(void *y, const Tensor *x, int axis);

// Takes one or two inputs to the output, which have one shape and any float types. The function
// gets a few slabs of lines along the attribute `axis` at a time, as fp32.
typedef void SlabFunction(float *out, const float *const *in, Lines lines, bool takes_log);
void map_slabs(const OpCall *call, SlabFunction *function, bool takes_log);
