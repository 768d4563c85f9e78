// Operators that make a tensor from a few numbers.
#include <inttypes.h>
#include <math.h>

#include "base/parallel.h"
#include "ops/movement/arguments.h"
#include "ops/movement/strided.h"
#include "ops/op.h"

static void constant_of_shape_shape(const OpCall *call) {
    const Literal *value = attr_tensor(call->node, "value");
    if (value && value->count != 1)
        fail("'value' must have 1 element, but has %" PRId64, value->count);
    call->out[0]->shape = sizes_from_input(call->in[0], "input");
}

static void constant_of_shape_run(const OpCall *call) {
    const Tensor *y = call->out[0];
    const Literal *value = attr_tensor(call->node, "value");
    if (value)
        convert_elements(y->dtype, y->data, value->dtype, literal_elements(call->scratch, value),
                         1);
    else
        memset(y->data, 0, dtype_size(y->dtype));
    fill_elements(dtype_size(y->dtype), element_at(y, 1), y->data, tensor_count(y) - 1);
}

const OpDef op_ConstantOfShape = {
    "ConstantOfShape",
    .traits = OP_MOVES,
    .precision = CLASS_FOLLOW,
    .result = {.attribute = "value", .fallback = DTYPE_F32, .is_tensor = true},
    .shape = constant_of_shape_shape,
    .shape_inputs = INPUT(0),
    .run = constant_of_shape_run};

static void eye_like_shape(const OpCall *call) {
    require_rank(call->in[0], "input", 2);
    shape_like_input(call);
}

static void eye_like_run(const OpCall *call) {
    const Tensor *y = call->out[0];
    size_t size = dtype_size(y->dtype);
    int64_t rows = y->shape.dims[0], columns = y->shape.dims[1], k = attr_int(call->node, "k", 0);
    fill_elements(size, y->data, ZERO_ELEMENT, tensor_count(y));
    if (k <= -rows || k >= columns)
        return;
    int64_t row = MAX(-k, 0), column = MAX(k, 0);
    char *first = element_at(y, row * columns + column);
    convert_elements(y->dtype, first, DTYPE_I64, &(int64_t){1}, 1);
    for (int64_t i = 1; i < MIN(rows - row, columns - column); i++)
        memcpy(element_at(y, (row + i) * columns + column + i), first, size);
}

const OpDef op_EyeLike = {"EyeLike",
                          .traits = OP_SHAPE_ONLY | OP_TAKES_HALF,
                          .precision = CLASS_DENY, // onnxruntime cannot make one in half
                          .result = {.attribute = "dtype", .like = INPUT(0)},
                          .shape = eye_like_shape,
                          .run = eye_like_run};

static int64_t integer_range_count(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    // Unsigned, since a distance between two int64 may not fit one.
    uint64_t distance = (uint64_t)MAX(start, limit) - (uint64_t)MIN(start, limit);
    uint64_t step = delta > 0 ? (uint64_t)delta : -(uint64_t)delta;
    return (int64_t)MIN((distance - 1) / step + 1, (uint64_t)INT64_MAX);
}

static int64_t real_range_count(DType dtype, double start, double limit, double delta) {
    double distance = dtype == DTYPE_F32 ? (float)limit - (float)start : limit - start;
    double count = ceil(distance / delta);
    if (!(count < 0x1p62))
        fail("cannot count from %g to %g in steps of %g", start, limit, delta);
    return count > 0 ? (int64_t)count : 0;
}

static void range_shape(const OpCall *call) {
    const Tensor *start = call->in[0], *limit = call->in[1], *delta = call->in[2];
    require_count(start, "start", 1);
    require_count(limit, "limit", 1);
    require_count(delta, "delta", 1);
    if (tensor_real(delta, 0) == 0)
        fail("'delta' must not be 0");
    call->out[0]->shape = SHAPE(
        dtype_in(start->dtype, INTEGERS)
            ? integer_range_count(tensor_int(start, 0), tensor_int(limit, 0), tensor_int(delta, 0))
            : real_range_count(start->dtype, tensor_real(start, 0), tensor_real(limit, 0),
                               tensor_real(delta, 0)));
}

static void range_part(void *context, int64_t begin, int64_t end) {
    enum { CHUNK = 512 };
    const OpCall *call = context;
    const Tensor *start = call->in[0], *delta = call->in[2], *y = call->out[0];
    for (int64_t first = begin; first < end; first += CHUNK) {
        int64_t count = MIN(end - first, CHUNK);
        if (dtype_in(y->dtype, INTEGERS)) {
            uint64_t origin = (uint64_t)tensor_int(start, 0), step = (uint64_t)tensor_int(delta, 0);
            int64_t values[CHUNK];
            for (int64_t i = 0; i < count; i++)
                values[i] = (int64_t)(origin + (uint64_t)(first + i) * step);
            convert_elements(y->dtype, element_at(y, first), DTYPE_I64, values, count);
        } else {
            double origin = tensor_real(start, 0), step = tensor_real(delta, 0), values[CHUNK];
            for (int64_t i = 0; i < count; i++)
                values[i] = origin + (double)(first + i) * step;
            convert_elements(y->dtype, element_at(y, first), DTYPE_F64, values, count);
        }
    }
}

static void range_run(const OpCall *call) {
    parallel_for(tensor_count(call->out[0]), grain_for(1), range_part, (void *)call);
}

const OpDef op_Range = {"Range",
                        .precision = CLASS_DENY,
                        .exact_inputs = ALL_INPUTS,
                        .shape = range_shape,
                        .shape_inputs = ALL_INPUTS,
                        .run = range_run,
                        .fixed_inputs = ALL_INPUTS};

static int one_hot_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", -1), call->in[0]->shape.rank + 1);
}

static void one_hot_shape(const OpCall *call) {
    require_count(call->in[1], "depth", 1);
    require_count(call->in[2], "values", 2);
    const Shape *indices = &call->in[0]->shape;
    int axis = one_hot_axis(call);
    Shape shape = shape_from(indices->dims, (size_t)axis);
    shape_push(&shape, sizes_from_input(call->in[1], "depth").dims[0]);
    for (int i = axis; i < indices->rank; i++)
        shape_push(&shape, indices->dims[i]);
    call->out[0]->shape = shape;
}

static void one_hot_run(const OpCall *call) {
    const Tensor *indices = call->in[0], *values = call->in[2], *y = call->out[0];
    size_t size = dtype_size(y->dtype);
    int axis = one_hot_axis(call);
    int64_t count = tensor_count(indices), depth = y->shape.dims[axis];
    int64_t inner = shape_span(&y->shape, axis + 1, y->shape.rank);
    const int64_t *classes = elements_as(call->scratch, DTYPE_I64, indices);

    fill_elements(size, y->data, values->data, tensor_count(y));
    const void *on = element_at(values, 1);
    for (int64_t first = 0; first < count; first += inner) {
        for (int64_t i = 0; i < inner; i++) {
            int64_t hot = classes[first + i] + (classes[first + i] < 0 ? depth : 0);
            // ONNX defines a class out of range as all off.
            if (hot >= 0 && hot < depth)
                memcpy(element_at(y, first * depth + hot * inner + i), on, size);
        }
    }
}

const OpDef op_OneHot = {"OneHot",
                         .traits = OP_MOVES,
                         .precision = CLASS_FOLLOW,
                         .exact_inputs = INPUT(0) | INPUT(1),
                         .shape = one_hot_shape,
                         .shape_inputs = INPUT(1),
                         .run = one_hot_run,
                         .fixed_inputs = ALL_INPUTS};
