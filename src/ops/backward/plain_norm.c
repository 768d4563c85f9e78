// The gradients of the normalisations that have no parameters.
#include "ops/backward/rules.h"
#include "ops/elementwise/derivative.h"
#include "ops/layers/expect.h"

void lp_norm_gradient(Backward *b) {
    Value *axes = EMIT_INTS(b, attr_int(b->node, "axis", -1));
    bool is_l1 = norm_order(b->node) == 1;
    Value *norm = EMIT(b, is_l1 ? "ReduceL1" : "ReduceL2", b->x[0], axes);
    Value *along = EMIT(b, "ReduceSum", EMIT(b, "Mul", b->dy, b->y), axes);
    Value *normal = is_l1 ? EMIT(b, "Sign", b->y) : b->y;
    give(b, 0, emit_ratio_or_zero(b, EMIT(b, "Sub", b->dy, EMIT(b, "Mul", normal, along)), norm));
}

// The mean over a window of channels, with zeros beyond the first and the last.
static Value *channel_means(Backward *b, Value *x, int64_t low, int64_t high) {
    Value *rows = EMIT(b, "Reshape", x, EMIT_INTS(b, 0, 0, -1));
    Value *image = EMIT(b, "Unsqueeze", rows, EMIT_INTS(b, 1));
    Value *means = with_int(EMIT(b, "AveragePool", image), "count_include_pad", 1);
    with_ints(means, "kernel_shape", (Ints){(int64_t[]){low + 1 + high, 1}, 2});
    with_ints(means, "pads", (Ints){(int64_t[]){low, 0, high, 0}, 4});
    return emit_reshape(b, means, x);
}

void lrn_gradient(Backward *b) {
    int64_t size = positive_attribute(b->node, "size"), before = (size - 1) / 2, after = size / 2;
    float alpha = attr_float(b->node, "alpha", 1e-4f), beta = attr_float(b->node, "beta", 0.75f);
    Value *x = b->x[0], *energy = channel_means(b, EMIT(b, "Mul", x, x), before, after);
    Value *base = EMIT(b, "Add", emit_times(b, energy, alpha),
                       emit_scalar(b, attr_float(b->node, "bias", 1)));
    Value *direct = EMIT(b, "Mul", b->dy, EMIT(b, "Pow", base, emit_scalar(b, -beta)));
    Value *shared =
        channel_means(b, EMIT(b, "Div", EMIT(b, "Mul", direct, x), base), after, before);
    give(b, 0, EMIT(b, "Sub", direct, emit_times(b, EMIT(b, "Mul", x, shared), 2 * alpha * beta)));
}

void mean_variance_norm_gradient(Backward *b) {
    Ints listed = attr_find(b->node, "axes") ? attr_ints(b->node, "axes")
                                             : (Ints){(const int64_t[]){0, 2, 3}, 3};
    Value *axes = emit_constant(b, DTYPE_I64, SHAPE((int64_t)listed.count), listed.items);
    Value *centered = EMIT(b, "Sub", b->x[0], EMIT(b, "ReduceMean", b->x[0], axes));
    Value *variance = EMIT(b, "ReduceMean", EMIT(b, "Mul", centered, centered), axes);
    Value *deviation = EMIT(b, "Sqrt", variance);
    Value *along = EMIT(b, "ReduceMean", EMIT(b, "Mul", b->dy, b->y), axes);
    Value *rest = EMIT(b, "Sub", b->dy, EMIT(b, "ReduceMean", b->dy, axes));
    rest = EMIT(b, "Sub", rest, EMIT(b, "Mul", centered, emit_ratio_or_zero(b, along, deviation)));
    // The default is too small to matter, but would give a constant group a gradient of 1e9.
    Value *epsilon = emit_scalar(b, attr_float(b->node, "epsilon", 0));
    give(b, 0, emit_ratio_or_zero(b, rest, EMIT(b, "Add", deviation, epsilon)));
}
