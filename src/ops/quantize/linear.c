// Between real numbers and integer levels: x = (level - zero point) * scale.
#include <float.h>
#include <inttypes.h>
#include <tgmath.h>

#include "ops/gradient.h"
#include "ops/quantize/groups.h"
#include "ops/quantize/quantize.h"
#include "ops/reduce/fold.h"
#include "ops/reduce/panel.h"

// ---- Granularity

// Each `block` elements along the axis share a scale, of those in `shape`.
typedef struct {
    AxisView view;
    int64_t block;
    Shape shape; // broadcasts to [outer, blocks, block, inner]
} Granularity;

static Granularity blocked(const Shape *x, const Shape *scale, int axis, int64_t block) {
    Shape expected = *x;
    expected.dims[axis] = x->dims[axis] / block + (x->dims[axis] % block != 0);
    if (!shape_equal(scale, &expected))
        fail("expected a scale of shape %s for blocks of %" PRId64 " along axis %d, but got %s",
             shape_text(&expected).chars, block, axis, shape_text(scale).chars);
    AxisView view = view_along(x, axis);
    return (Granularity){view, block, SHAPE(view.outer, expected.dims[axis], 1, view.inner)};
}

static Granularity granularity_of(const OpCall *call) {
    const Shape *x = &call->in[0]->shape, *scale = &call->in[1]->shape;
    const Shape *zero = call->in[2] ? &call->in[2]->shape : scale;
    int64_t block = attr_int(call->node, "block_size", 0);
    if (block < 0)
        fail("attribute 'block_size' must not be negative, but is %" PRId64, block);
    if (shape_count(scale) == 1 && shape_count(zero) == 1)
        return (Granularity){{1, 1, shape_count(x)}, 1};
    if (!shape_equal(scale, zero))
        fail("the scale has shape %s, but the zero point %s", shape_text(scale).chars,
             shape_text(zero).chars);
    int axis = axis_of(attr_int(call->node, "axis", 1), x->rank);
    if (block > 0)
        return blocked(x, scale, axis, block);
    if (!shape_equal(scale, &SHAPE(x->dims[axis])))
        fail("expected one scale or [%" PRId64 "] for axis %d, but got shape %s", x->dims[axis],
             axis, shape_text(scale).chars);
    return (Granularity){view_along(x, axis), 1, SHAPE(x->dims[axis], 1, 1)};
}

Quantization linear_layout(const OpCall *call) {
    Granularity grain = granularity_of(call);
    const Shape *x = &call->in[0]->shape, *scale = &call->in[1]->shape;
    int64_t strides[MAX_RANK], parameter_strides[MAX_RANK] = {0};
    shape_strides(x, strides);
    int along = shape_count(scale) == 1 ? -1 : axis_of(attr_int(call->node, "axis", 1), x->rank);
    if (along >= 0 && scale->rank == x->rank)
        shape_strides(scale, parameter_strides);
    else if (along >= 0)
        parameter_strides[along] = 1;
    Quantization layout = {.rank = x->rank};
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t size = x->dims[axis], block = axis == along ? MIN(grain.block, size) : 1;
        layout.axes[axis] = (QuantizedAxis){size, strides[axis], block, parameter_strides[axis]};
    }
    return layout;
}

static void shape_linear(const OpCall *call) {
    granularity_of(call);
    shape_like_input(call);
}

// A short last block does not broadcast, so then every element gets a parameter of its own.
static Tensor unblocked(Arena *arena, const Tensor *parameter, const Granularity *grain) {
    AxisView view = grain->view;
    Tensor full =
        scratch_tensor(arena, parameter->dtype, SHAPE(view.outer, view.length, 1, view.inner));
    size_t size = (size_t)view.inner * dtype_size(full.dtype);
    char *to = full.data;
    for (int64_t outer = 0; outer < view.outer; outer++) {
        for (int64_t i = 0; i < view.length; i++, to += size) {
            int64_t block = outer * grain->shape.dims[1] + i / grain->block;
            memcpy(to, (const char *)parameter->data + (size_t)block * size, size);
        }
    }
    return full;
}

// Runs a function of the input, its scale and its zero point.
static void map_with_parameters(const OpCall *call, const Tensor *result, Mapping mapping) {
    Granularity grain = granularity_of(call);
    AxisView view = grain.view;
    bool is_ragged = view.length % grain.block != 0;
    int64_t block = is_ragged ? 1 : grain.block;
    Shape shape = SHAPE(view.outer, view.length / block, block, view.inner);
    Tensor in[] = {reshaped(call->in[0], shape), {0}, zero_of(call->scratch, mapping.takes[2])};
    for (size_t k = 0; k < COUNT_OF(in); k++) {
        if (k > 0 && call->in[k])
            in[k] = is_ragged ? unblocked(call->scratch, call->in[k], &grain)
                              : reshaped(call->in[k], grain.shape);
        mapping.in[k] = &in[k];
    }
    Tensor out = reshaped(result, shape);
    map_elements(&out, &mapping);
}

// ---- QuantizeLinear

static float rounded(HalfFormat format, float x) {
    return half_to_float(format, half_from_float(format, x));
}

static float half_quotient(HalfFormat format, float a, float b) {
    return rounded(format, rounded(format, a) / rounded(format, b));
}

QUANTIZER(quantize_to_bytes, float, uint8_t, a / b)
QUANTIZER(quantize_f32, float, int64_t, a / b)
QUANTIZER(quantize_f64, double, int64_t, a / b)
QUANTIZER(quantize_f16, float, int64_t, half_quotient(HALF_FP16, a, b))
QUANTIZER(quantize_bf16, float, int64_t, half_quotient(HALF_BF16, a, b))

// A minifloat is rounded by the conversion that follows. Adding a zero would lose the sign of -0.
#define SCALER(name, type, steps) TERNARY(name, type, c == 0 ? (steps) : (steps) + c)

SCALER(scale_f32, float, a / b)
SCALER(scale_f64, double, a / b)
SCALER(scale_f16, float, half_quotient(HALF_FP16, a, b))
SCALER(scale_bf16, float, half_quotient(HALF_BF16, a, b))

static void quantize_to_minifloats(const OpCall *call, DType precision) {
    static RowFunction *const SCALERS[] = {[DTYPE_F32] = scale_f32,
                                           [DTYPE_F64] = scale_f64,
                                           [DTYPE_F16] = scale_f16,
                                           [DTYPE_BF16] = scale_bf16};
    DType real = precision == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    const Tensor *out = call->out[0], steps = scratch_tensor(call->scratch, real, out->shape);
    map_with_parameters(call, &steps,
                        (Mapping){SCALERS[precision], .takes = {real, real, real}, .gives = real});
    convert_rounding(out->dtype, out->data, real, steps.data, tensor_count(out),
                     (MinifloatRounding){.overflows = !attr_int(call->node, "saturate", 1)});
}

static Mapping quantizer(DType precision, DType levels) {
    DType real = precision == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    Mapping mapping = {quantize_f32, .takes = {real, real, real}, .gives = DTYPE_I64,
                       .alpha = lowest_level(levels), .beta = highest_level(levels)};
    if (precision == DTYPE_F64) {
        mapping.function = quantize_f64;
    } else if (dtype_in(precision, HALVES)) {
        mapping.function = precision == DTYPE_F16 ? quantize_f16 : quantize_bf16;
    } else if (dtype_bits(levels) == 8) {
        mapping.function = quantize_to_bytes;
        mapping.gives = levels;
    }
    return mapping;
}

// Like all arithmetic on half types, the division is in fp32 unless the node says otherwise.
static DType division_type(const OpCall *call) {
    int64_t precision = attr_int(call->node, "precision", 0);
    if (precision == 0)
        return call->in[0]->dtype == DTYPE_I32 ? DTYPE_F64 : DTYPE_F32;
    DType dtype = dtype_from_onnx(precision);
    if (!dtype_in(dtype, FLOATS))
        fail("attribute 'precision' must be a floating-point type, but is %s", dtype_name(dtype));
    return dtype;
}

static void run_quantize(const OpCall *call) {
    DType levels = call->out[0]->dtype;
    if (!dtype_in(levels, (INTEGERS | NARROW) & ~ONLY(DTYPE_F8E8M0)) || dtype_size(levels) > 2)
        fail("the result must be an integer of at most 16 bits or a signed float of at most 8, "
             "but is %s",
             dtype_name(levels));
    int64_t declared = attr_int(call->node, "output_dtype", 0);
    if (declared != 0 && declared != levels)
        fail("attribute 'output_dtype' is %s, but the zero point is %s",
             dtype_name(dtype_from_onnx(declared)), dtype_name(levels));
    if (dtype_in(levels, MINIFLOATS))
        quantize_to_minifloats(call, division_type(call));
    else
        map_with_parameters(call, call->out[0], quantizer(division_type(call), levels));
}

// The slope of the codes, as if they were not rounded. It is 0 where they saturate.
#define SLOPE(name, steps)                                                                         \
    ROW_FUNCTION(name, float, float, OPERAND(a, 0); OPERAND(b, 1); OPERAND(zero, 2);               \
                 Number level = (steps) + zero, level >= alpha && level <= beta ? 1 / b : 0)

SLOPE(integer_slope, rint(a / b))
SLOPE(minifloat_slope, a / b)

static float largest_minifloat(DType dtype) {
    float largest = FLT_MAX;
    uint8_t code = 0;
    convert_rounding(dtype, &code, DTYPE_F32, &largest, 1, (MinifloatRounding){0});
    convert_elements(DTYPE_F32, &largest, dtype, &code, 1);
    return largest;
}

static void run_slope(const OpCall *call) {
    DType levels = (DType)attr_int(call->node, "levels", 0);
    bool is_float = dtype_in(levels, MINIFLOATS);
    map_with_parameters(
        call, call->out[0],
        (Mapping){is_float ? minifloat_slope : integer_slope,
                  .takes = {DTYPE_F32, DTYPE_F32, DTYPE_F32}, .gives = DTYPE_F32,
                  .alpha = is_float ? -largest_minifloat(levels) : lowest_level(levels),
                  .beta = is_float ? largest_minifloat(levels) : highest_level(levels)});
}

static const OpDef op_QuantizeSlope = {AMPC_OP("QuantizeSlope", "AAa", "A"),
                                       .traits = OP_ANY_FLOATS, .shape = shape_linear,
                                       .run = run_slope};

static void quantize_gradient(Backward *b) {
    Value *zero = b->x[2] ? emit_cast(b, b->x[2], DTYPE_F32) : NULL;
    Value *slope = EMIT_OP(b, &op_QuantizeSlope, b->x[0], emit_cast(b, b->x[1], DTYPE_F32), zero);
    with_int(with_attributes(b, slope), "levels", b->y->type.dtype);
    give(b, 0, EMIT(b, "Mul", b->dy, slope));
}

const OpDef op_QuantizeLinear = {"QuantizeLinear",
                                 .traits = OP_TAKES_HALF,
                                 .precision = CLASS_DENY,
                                 .exact_inputs = INPUT(1),
                                 .result = {.attribute = "output_dtype", .fallback = DTYPE_U8},
                                 .shape = shape_linear,
                                 .run = run_quantize,
                                 .types = HOLDABLE,
                                 .gradient = quantize_gradient,
                                 .fixed_inputs = INPUT(1) | INPUT(2)};

// ---- DequantizeLinear

#define DEQUANTIZER(name, type)                                                                    \
    ROW_FUNCTION(name, type, float, OPERAND(level, 0);                                             \
                 OPERAND(zero, 2), (float)(level - zero) * ((const float *)copy.in[1])[i])

DEQUANTIZER(dequantize_u8, uint8_t)
DEQUANTIZER(dequantize_i8, int8_t)
DEQUANTIZER(dequantize_i64, int64_t)
DEQUANTIZER(dequantize_f32, float)

static void run_dequantize(const OpCall *call) {
    static RowFunction *const DEQUANTIZERS[] = {[DTYPE_F32] = dequantize_f32,
                                                [DTYPE_U8] = dequantize_u8,
                                                [DTYPE_I8] = dequantize_i8,
                                                [DTYPE_I64] = dequantize_i64};
    DType given = call->in[0]->dtype;
    DType levels = dtype_in(given, NARROW) ? DTYPE_F32 : dtype_size(given) == 1 ? given : DTYPE_I64;
    map_with_parameters(
        call, call->out[0],
        (Mapping){DEQUANTIZERS[levels], .takes = {levels, DTYPE_F32, levels}, .gives = DTYPE_F32});
}

static void run_dequantize_gradient(const OpCall *call) {
    map_with_parameters(
        call, call->out[0],
        (Mapping){dequantize_f32, .takes = {DTYPE_F32, DTYPE_F32, DTYPE_F32}, .gives = DTYPE_F32});
}

static const OpDef op_DequantizeGrad = {AMPC_OP("DequantizeGrad", "AA", "A"),
                                        .traits = OP_ANY_FLOATS, .shape = shape_linear,
                                        .run = run_dequantize_gradient};

static void dequantize_gradient(Backward *b) {
    Value *scale = emit_cast(b, b->x[1], DTYPE_F32);
    give(b, 0, with_attributes(b, EMIT_OP(b, &op_DequantizeGrad, b->dy, scale)));
}

const OpDef op_DequantizeLinear = {"DequantizeLinear",
                                   .traits = OP_TAKES_HALF,
                                   .precision = CLASS_DENY,
                                   .classify = classify_dequantizer,
                                   .result = {.attribute = "output_dtype", .like = INPUT(1)},
                                   .shape = shape_linear,
                                   .run = run_dequantize,
                                   .types = HOLDABLE,
                                   .gradient = dequantize_gradient,
                                   .fixed_inputs = INPUT(1) | INPUT(2)};

// ---- DynamicQuantizeLinear

static void shape_dynamic(const OpCall *call) {
    for (int k = 0; k < 3; k++)
        if (call->out[k])
            call->out[k]->shape = k == 0 ? call->in[0]->shape : (Shape){0};
}

static float extreme(const OpCall *call, Fold fold) {
    Tensor total = fold_axes(call->scratch, call->in[0], ~(AxisSet)0, fold);
    return (float)tensor_real(&total, 0);
}

static void run_dynamic(const OpCall *call) {
    float low = extreme(call, FOLD_MINIMUM), high = extreme(call, FOLD_MAXIMUM);
    // The range takes in 0, so that a level stands for it exactly. NaN reaches the scale.
    float range = (high < 0 ? 0 : high) - (low > 0 ? 0 : low);
    float scale = range == 0 ? 1 : range / UINT8_MAX;
    float zero = fmin(rint(fmax(-low / scale, 0.0f)), (float)UINT8_MAX);
    Mapping mapping = quantizer(DTYPE_F32, DTYPE_U8);
    mapping.in[0] = call->in[0];
    mapping.in[1] = &(Tensor){.dtype = DTYPE_F32, .data = &scale};
    mapping.in[2] = &(Tensor){.dtype = DTYPE_F32, .data = &zero};
    if (call->out[0])
        map_elements(call->out[0], &mapping);
    if (call->out[1])
        *(float *)call->out[1]->data = scale;
    if (call->out[2])
        *(uint8_t *)call->out[2]->data = (uint8_t)zero;
}

// The codes span the input, so none saturates.
static void dynamic_gradient(Backward *b) {
    Value *scale =
        node_output(b->node, 1) ? b->node->outputs[1] : add_output(b->node, 1, DTYPE_F32);
    give(b, 0, EMIT(b, "Div", b->dy, scale));
}

const OpDef op_DynamicQuantizeLinear = {"DynamicQuantizeLinear", .precision = CLASS_DENY,
                                        .shape = shape_dynamic, .run = run_dynamic,
                                        .gradient = dynamic_gradient};
