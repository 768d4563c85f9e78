// What a layer (fused.h) does to its sums, for every kernel of a product or a convolution.
#pragma once

#include <math.h>

#include "ops/elementwise/formula.h"
#include "ops/fused/fused.h"

typedef struct {
    const OpCall *call;
    Tensor result;    // where the kernel writes: dense, with the channels last
    int64_t channels; // the sums are rows of so many
    // Each may be null.
    const Tensor *scale, *bias; // fp32
    const Tensor *residual;     // lies like the result
    const Formula *activation;
    float low, high;
    // If this has a type, the result is fp32 scratch, and epilogue_close() goes on from there to
    // here.
    Tensor deferred;
} Epilogue;

// A layer's shape rule: the residual may widen the sums.
void epilogue_set_shape(const OpCall *call, Shape sums);

// An epilogue that only stores.
Epilogue epilogue_plain(const OpCall *call, Tensor result);
// That of a layer. MatMul, Gemm and Conv count as layers that have a bias at most.
// `result` has the shape of the sums.
Epilogue epilogue_open(const OpCall *call, Tensor result, int64_t channels);
// For a kernel that knows fp32 alone: afterwards the result and the residual are that.
void epilogue_require_fp32(Epilogue *epilogue);
void epilogue_close(const Epilogue *epilogue);

// Whether it adds or multiplies, and so needs sums that are not rounded yet.
static inline bool epilogue_is_affine(const Epilogue *epilogue) {
    return epilogue->scale || epilogue->bias || epilogue->residual;
}

static inline bool epilogue_has_relu(const Epilogue *epilogue) {
    return epilogue->low == 0 && epilogue->high == INFINITY;
}

// Finishes the sums of the result's elements from `first` on, in place, and stores them.
void epilogue_finish(const Epilogue *epilogue, float *sums, int64_t first, int64_t count);
// The same for all, from sums of any float type, which may be the result itself. Threaded.
void epilogue_finish_all(const Epilogue *epilogue, const Tensor *sums);
// The last step alone.
void epilogue_activate(const Epilogue *epilogue, float *values, int64_t count);
