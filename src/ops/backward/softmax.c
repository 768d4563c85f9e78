// The gradient of Softmax and LogSoftmax.
#include "ops/layers/softmax.h"

#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/elementwise/vector_math.h"

LANEWISE void differentiate_line(float *restrict dx, const float *dy, const float *y,
                                 int64_t length, int64_t step, bool takes_log) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < length; i++)
        total += takes_log ? dy[i * step] : dy[i * step] * y[i * step];
    for (int64_t i = 0; i < length * step; i += step)
        dx[i] = takes_log ? dy[i] - vector_probability(y[i]) * total : (dy[i] - total) * y[i];
}

VECTORIZED static void backward_slabs(float *dx, const float *const *in, Lines lines,
                                      bool takes_log) {
    int64_t length = lines.length, inner = lines.inner, count = lines.outer;
    for (int64_t slab = 0; slab < count * length * inner; slab += length * inner)
        for (int64_t at = slab; at < slab + inner; at++) {
            if (inner > 1)
                differentiate_line(dx + at, in[0] + at, in[1] + at, length, inner, takes_log);
            else if (takes_log)
                differentiate_line(dx + at, in[0] + at, in[1] + at, length, 1, true);
            else
                differentiate_line(dx + at, in[0] + at, in[1] + at, length, 1, false);
        }
}

static void backward_run(const OpCall *call) {
    map_slabs(call, backward_slabs, attr_int(call->node, "log", 0));
}

static const OpDef op_SoftmaxGrad = {AMPC_OP("SoftmaxGrad", "AA", "A"), .traits = OP_ANY_FLOATS,
                                     .shape = shape_like_input, .run = backward_run};

void softmax_gradient(Backward *b) {
    Value *dx = EMIT_OP(b, &op_SoftmaxGrad, b->dy, b->kept_y);
    give(b, 0, with_int(dx, "axis", attr_int(b->node, "axis", -1)));
}

Value *emit_log_softmax_gradient(Backward *b, Value *dy, Value *y, int64_t axis) {
    return with_int(with_int(EMIT_OP(b, &op_SoftmaxGrad, dy, y), "log", 1), "axis", axis);
}

void log_softmax_gradient(Backward *b) {
    give(b, 0, emit_log_softmax_gradient(b, b->dy, b->y, attr_int(b->node, "axis", -1)));
}
