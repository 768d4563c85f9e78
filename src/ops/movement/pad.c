// Operators that keep part of a tensor and fill in around it.
#include <inttypes.h>

#include "base/parallel.h"
#include "ops/gradient.h"
#include "ops/movement/arguments.h"
#include "ops/movement/strided.h"
#include "ops/op.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;
static const char *const PAD_MODES[] = {"constant", "reflect", "edge", "wrap", NULL};

// Along each axis, the input less its first `cropped` elements lands after `before` new ones.
typedef struct {
    Shape result, kept;
    int64_t cropped[MAX_RANK], before[MAX_RANK];
} Padding;

// Negative amounts crop.
static void pad_axis(Padding *padding, int axis, int64_t before, int64_t after) {
    int64_t dim = padding->kept.dims[axis], size = dim_sum(dim_sum(dim, before), after);
    if (size < 0)
        fail("pads of %" PRId64 " and %" PRId64 " remove more than axis %d of size %" PRId64,
             before, after, axis, dim);
    padding->result.dims[axis] = size;
    padding->cropped[axis] = -MAX(MIN(before, 0), -dim);
    padding->before[axis] = MIN(MAX(before, 0), size);
    padding->kept.dims[axis] = MIN(dim - padding->cropped[axis], size - padding->before[axis]);
}

// The part of the result that is filled so far.
typedef struct {
    const Tensor *tensor;
    int64_t first;
    StridedAxis axes[MAX_RANK];
} Filled;

// Copies `count` slices along an axis, whose positions are counted from the filled part's start.
static void copy_slices(Filled filled, int axis, int64_t to, int64_t from, int64_t step,
                        int64_t count) {
    const Tensor *y = filled.tensor;
    int64_t stride = filled.axes[axis].to_stride;
    filled.axes[axis] = (StridedAxis){count, stride, step * stride};
    strided_copy(dtype_size(y->dtype), element_at(y, filled.first + to * stride),
                 element_at(y, filled.first + from * stride), filled.axes, y->shape.rank);
}

static void fill_slices(Filled filled, int axis, int64_t to, int64_t count, const void *value) {
    const Tensor *y = filled.tensor;
    filled.axes[axis].count = count;
    for (int i = 0; i < y->shape.rank; i++)
        filled.axes[i].from_stride = 0;
    strided_copy(dtype_size(y->dtype),
                 element_at(y, filled.first + to * filled.axes[axis].to_stride), value, filled.axes,
                 y->shape.rank);
}

// Adds `amount` slices after the filled part or, with a direction of -1, before it. A reflection or
// wrap longer than the data goes on from the slices that it has just added.
static void extend(const Filled *filled, int axis, int direction, int64_t amount, PadMode mode,
                   const void *value) {
    int64_t kept = filled->axes[axis].count, edge = direction > 0 ? kept - 1 : 0;
    bool repeats_edge = mode == PAD_EDGE || kept == 1;
    int64_t longest = mode == PAD_CONSTANT || repeats_edge ? amount : kept - (mode == PAD_REFLECT);
    while (amount > 0) {
        int64_t count = MIN(amount, longest), to = direction > 0 ? edge + 1 : edge - count;
        if (mode == PAD_CONSTANT)
            fill_slices(*filled, axis, to, count, value);
        else if (repeats_edge)
            copy_slices(*filled, axis, to, edge, 0, count);
        else if (mode == PAD_REFLECT)
            copy_slices(*filled, axis, to, 2 * edge - to, -1, count);
        else
            copy_slices(*filled, axis, to, to - direction * kept, 1, count);
        edge += direction * count;
        amount -= count;
    }
}

static void apply_padding(const Tensor *y, const Tensor *x, const Padding *padding, PadMode mode,
                          const void *value) {
    size_t size = dtype_size(y->dtype);
    if (shape_count(&padding->kept) == 0) {
        fill_elements(size, y->data, value, tensor_count(y));
        return;
    }
    int64_t to[MAX_RANK], from[MAX_RANK], source = 0;
    shape_strides(&y->shape, to);
    shape_strides(&x->shape, from);
    Filled filled = {y};
    for (int axis = 0; axis < y->shape.rank; axis++) {
        filled.axes[axis] = (StridedAxis){padding->kept.dims[axis], to[axis], from[axis]};
        filled.first += padding->before[axis] * to[axis];
        source += padding->cropped[axis] * from[axis];
    }
    strided_copy(size, element_at(y, filled.first), element_at(x, source), filled.axes,
                 y->shape.rank);

    for (int axis = 0; axis < y->shape.rank; axis++)
        filled.axes[axis].from_stride = to[axis];
    for (int axis = y->shape.rank - 1; axis >= 0; axis--) {
        int64_t before = padding->before[axis], dim = y->shape.dims[axis];
        extend(&filled, axis, -1, before, mode, value);
        extend(&filled, axis, 1, dim - before - padding->kept.dims[axis], mode, value);
        filled.first -= before * to[axis];
        filled.axes[axis].count = dim;
    }
}

static Padding pad_padding(const OpCall *call) {
    const Tensor *pads = call->in[1];
    Padding padding = {call->in[0]->shape, call->in[0]->shape};
    AxisList axes = axis_list_from_input(call->in[3], padding.kept.rank);
    require_count(pads, "pads", 2 * (int64_t)axes.count);
    for (int i = 0; i < axes.count; i++)
        pad_axis(&padding, axes.items[i], tensor_int(pads, i), tensor_int(pads, axes.count + i));
    return padding;
}

static void pad_shape(const OpCall *call) {
    Padding padding = pad_padding(call);
    int mode = attr_choice(call->node, "mode", PAD_MODES);
    if (mode == PAD_CONSTANT && call->in[2])
        require_count(call->in[2], "constant_value", 1);
    if (mode != PAD_CONSTANT && shape_count(&padding.kept) == 0 &&
        dims_count(padding.result.dims, (size_t)padding.result.rank) > 0)
        fail("mode '%s' has no elements to pad with", PAD_MODES[mode]);
    call->out[0]->shape = padding.result;
}

static void pad_run(const OpCall *call) {
    Padding padding = pad_padding(call);
    apply_padding(call->out[0], call->in[0], &padding,
                  (PadMode)attr_choice(call->node, "mode", PAD_MODES),
                  call->in[2] ? call->in[2]->data : (const void *)ZERO_ELEMENT);
}

static void pad_gradient(Backward *b) {
    if (attr_choice(b->node, "mode", PAD_MODES) != PAD_CONSTANT) {
        moved_gradient(b);
        return;
    }
    Value *crops = with_type(EMIT(b, "Neg", b->x[1]), DTYPE_I64);
    give(b, 0, EMIT(b, "Pad", b->dy, crops, NULL, b->x[3]));
}

const OpDef op_Pad = {"Pad",
                      .traits = OP_MOVES,
                      .precision = CLASS_FOLLOW,
                      .shape = pad_shape,
                      .shape_inputs = INPUT(1) | INPUT(3),
                      .run = pad_run,
                      .gradient = pad_gradient,
                      .fixed_inputs = INPUT(2)};

static Padding centred_padding(const OpCall *call) {
    Padding padding = {call->in[0]->shape, call->in[0]->shape};
    AxisList axes = axis_list_from_attribute(call->node, "axes", padding.kept.rank);
    require_count(call->in[1], "shape", axes.count);
    Shape sizes = sizes_from_input(call->in[1], "shape");
    for (int i = 0; i < axes.count; i++) {
        int64_t growth = sizes.dims[i] - padding.kept.dims[axes.items[i]];
        pad_axis(&padding, axes.items[i], growth / 2, growth - growth / 2);
    }
    return padding;
}

static void center_crop_pad_shape(const OpCall *call) {
    call->out[0]->shape = centred_padding(call).result;
}

static void center_crop_pad_run(const OpCall *call) {
    Padding padding = centred_padding(call);
    apply_padding(call->out[0], call->in[0], &padding, PAD_CONSTANT, ZERO_ELEMENT);
}

const OpDef op_CenterCropPad = {"CenterCropPad",           .traits = OP_MOVES,
                                .precision = CLASS_FOLLOW, .shape = center_crop_pad_shape,
                                .shape_inputs = INPUT(1),  .run = center_crop_pad_run,
                                .gradient = moved_gradient};

static void trilu_shape(const OpCall *call) {
    require_least_rank(call->in[0], "input", 2);
    if (call->in[1])
        require_count(call->in[1], "k", 1);
    shape_like_input(call);
}

static void trilu_rows(void *context, int64_t begin, int64_t end) {
    const OpCall *call = context;
    const Tensor *x = call->in[0];
    size_t size = dtype_size(x->dtype);
    int64_t rows = x->shape.dims[x->shape.rank - 2], columns = x->shape.dims[x->shape.rank - 1];
    int64_t k = call->in[1] ? tensor_int(call->in[1], 0) : 0;
    k = MIN(MAX(k, -rows), columns);
    bool keeps_upper = attr_int(call->node, "upper", 1);
    for (int64_t row = begin; row < end; row++) {
        int64_t cut = MIN(MAX(row % rows + k + !keeps_upper, 0), columns);
        size_t left = (size_t)cut * size, right = (size_t)(columns - cut) * size;
        char *to = element_at(call->out[0], row * columns);
        const char *from = element_at(x, row * columns);
        if (keeps_upper) {
            memset(to, 0, left);
            memcpy(to + left, from + left, right);
        } else {
            memcpy(to, from, left);
            memset(to + left, 0, right);
        }
    }
}

static void trilu_run(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    int64_t columns = shape->dims[shape->rank - 1];
    parallel_for(shape_count(shape) / columns, grain_for(columns), trilu_rows, (void *)call);
}

static void trilu_gradient(Backward *b) {
    give(b, 0, with_attributes(b, EMIT(b, "Trilu", b->dy, b->x[1])));
}

const OpDef op_Trilu = {
    "Trilu",          .traits = OP_MOVES,        .precision = CLASS_FOLLOW, .shape = trilu_shape,
    .run = trilu_run, .gradient = trilu_gradient};
