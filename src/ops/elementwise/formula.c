#include "ops/elementwise/formula.h"

typedef struct {
    RowFunction *function;
    DType dtype;
} Variant;

static Variant variant_for(const Formula *formula, DType dtype) {
    if (dtype_in(dtype, ONLY(DTYPE_F32) | HALVES) && formula->f32)
        return (Variant){formula->f32, DTYPE_F32};
    if (dtype == DTYPE_BOOL && formula->boolean)
        return (Variant){formula->boolean, DTYPE_BOOL};
    if (dtype_in(dtype, SIGNED_INTEGERS) && formula->i64)
        return (Variant){formula->i64, DTYPE_I64};
    if (dtype_in(dtype, UNSIGNED_INTEGERS) && formula->u64)
        return (Variant){formula->u64, DTYPE_U64};
    if (!formula->f64)
        fail("an input of type %s is not allowed", dtype_name(dtype));
    return (Variant){formula->f64, DTYPE_F64};
}

void apply_to(const Tensor *out, const Tensor *const *in, size_t count, Formula formula) {
    Variant variant = variant_for(&formula, in[0]->dtype);
    Mapping mapping = {
        .function = variant.function,
        .gives = out->dtype == DTYPE_BOOL ? DTYPE_BOOL : variant.dtype,
        .cost = formula.cost,
        .alpha = formula.alpha,
        .beta = formula.beta,
    };
    for (size_t k = 0; k < count; k++) {
        mapping.in[k] = in[k];
        mapping.takes[k] = variant.dtype;
    }
    map_elements(out, &mapping);
}

// A half result would round off what the slower form gains.
void run_formula(const OpCall *call) {
    Formula formula = call->node->def->formula(call);
    if (dtype_in(call->out[0]->dtype, HALVES))
        formula.f32 = fused_function(&formula);
    apply(call, formula);
}

void shape_by_broadcast(const OpCall *call) {
    Shape shape = {0};
    for (size_t k = 0; k < call->input_count; k++) {
        if (!call->in[k])
            fail("input %zu is omitted, but is not optional", k);
        shape = shape_broadcast(&shape, &call->in[k]->shape);
    }
    call->out[0]->shape = shape;
}
