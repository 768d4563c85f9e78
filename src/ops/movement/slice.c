// Cutting tensors into pieces, and joining pieces.
#include <inttypes.h>

#include "ops/gradient.h"
#include "ops/movement/arguments.h"
#include "ops/movement/strided.h"
#include "ops/op.h"

// Copies `count` positions along an axis between tensors that are alike in their other axes.
static void copy_along(int axis, const Tensor *to, int64_t to_first, const Tensor *from,
                       int64_t from_first, int64_t count) {
    int64_t outer = shape_span(&to->shape, 0, axis);
    int64_t inner = shape_span(&to->shape, axis + 1, to->shape.rank);
    StridedAxis axes[] = {{outer, to->shape.dims[axis] * inner, from->shape.dims[axis] * inner},
                          {count * inner, 1, 1}};
    if (count > 0)
        strided_copy(dtype_size(to->dtype), element_at(to, to_first * inner),
                     element_at(from, from_first * inner), axes, 2);
}

static int concat_axis(const OpCall *call) {
    return axis_of(attr_required(call->node, "axis", ATTR_INT)->ints[0], call->in[0]->shape.rank);
}

static void concat_shape(const OpCall *call) {
    for (size_t i = 0; i < call->input_count; i++)
        if (!call->in[i])
            fail("input %zu is missing", i);
    int axis = concat_axis(call);
    Shape shape = call->in[0]->shape;
    for (size_t i = 1; i < call->input_count; i++) {
        const Shape *piece = &call->in[i]->shape;
        Shape fitting = shape;
        fitting.dims[axis] = piece->dims[axis];
        if (!shape_equal(piece, &fitting))
            fail("cannot join shapes %s and %s along axis %d",
                 shape_text(&call->in[0]->shape).chars, shape_text(piece).chars, axis);
        shape.dims[axis] = dim_sum(shape.dims[axis], piece->dims[axis]);
    }
    call->out[0]->shape = shape;
}

static void concat_run(const OpCall *call) {
    int axis = concat_axis(call);
    int64_t first = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        int64_t count = call->in[i]->shape.dims[axis];
        copy_along(axis, call->out[0], first, call->in[i], 0, count);
        first += count;
    }
}

static void concat_gradient(Backward *b) {
    size_t count = b->node->input_count;
    Value *axis = EMIT_INTS(b, attr_int(b->node, "axis", 0));
    Value **sizes = NEW_ARRAY(scratch_arena(), Value *, count);
    for (size_t i = 0; i < count; i++)
        sizes[i] = EMIT(b, "Gather", emit_shape(b, b->x[i]), axis);
    Value *all_sizes = with_int(emit(b, b->node->def, sizes, count), "axis", 0);
    Node *split = emit_like(b, op_find("", "Split"), VALUES(b->dy, all_sizes));
    for (size_t i = 0; i < count; i++)
        give(b, i, add_output(split, i, b->dy->type.dtype));
}

const OpDef op_Concat = {
    "Concat",          .traits = OP_MOVES,         .precision = CLASS_FOLLOW, .shape = concat_shape,
    .run = concat_run, .gradient = concat_gradient};

static int split_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", 0), call->in[0]->shape.rank);
}

// The size of piece `i`, which starts at `first` in an axis of size `dim`.
static int64_t piece_size(const OpCall *call, size_t i, int64_t first, int64_t dim) {
    int64_t pieces = (int64_t)call->output_count;
    if (if_not_empty(call->in[1]))
        return tensor_int(call->in[1], (int64_t)i);
    return MIN((dim + pieces - 1) / pieces, dim - first);
}

static void split_shape(const OpCall *call) {
    int64_t outputs = (int64_t)call->output_count;
    int64_t declared = attr_int(call->node, "num_outputs", outputs);
    if (declared != outputs)
        fail("'num_outputs' is %" PRId64 ", but there are %" PRId64, declared, outputs);
    if (if_not_empty(call->in[1]))
        require_count(call->in[1], "split", outputs);

    int axis = split_axis(call);
    Shape piece = call->in[0]->shape;
    int64_t dim = piece.dims[axis], total = 0;
    for (size_t i = 0; i < call->output_count; i++) {
        piece.dims[axis] = piece_size(call, i, total, dim);
        if (piece.dims[axis] < 0)
            fail("'split' must not be negative, but has %" PRId64, piece.dims[axis]);
        total = dim_sum(total, piece.dims[axis]);
        if (call->out[i])
            call->out[i]->shape = piece;
    }
    if (total != dim)
        fail("'split' adds up to %" PRId64 ", but axis %d has size %" PRId64, total, axis, dim);
}

static void split_run(const OpCall *call) {
    int axis = split_axis(call);
    int64_t first = 0;
    for (size_t i = 0; i < call->output_count; i++) {
        int64_t count = piece_size(call, i, first, call->in[0]->shape.dims[axis]);
        if (call->out[i])
            copy_along(axis, call->out[i], 0, call->in[0], first, count);
        first += count;
    }
}

static void split_gradient(Backward *b) {
    size_t count = b->node->output_count;
    Value **pieces = NEW_ARRAY(scratch_arena(), Value *, count);
    for (size_t i = 0; i < count; i++)
        pieces[i] = i == 0 ? b->dy : take_gradient(b, i);
    give(b, 0, with_int(emit(b, &op_Concat, pieces, count), "axis", attr_int(b->node, "axis", 0)));
}

const OpDef op_Split = {"Split",
                        .traits = OP_MOVES,
                        .precision = CLASS_FOLLOW,
                        .shape = split_shape,
                        .shape_inputs = INPUT(1),
                        .run = split_run,
                        .gradient = split_gradient};

typedef struct {
    Shape shape;
    int64_t first, strides[MAX_RANK];
} Slice;

static int64_t slice_bound(int64_t bound, int64_t dim, int64_t lowest, int64_t highest) {
    int64_t from_front = bound < 0 ? bound + dim : bound;
    return MIN(MAX(from_front, lowest), highest);
}

static void slice_axis(Slice *slice, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t dim = slice->shape.dims[axis];
    if (step == 0)
        fail("the step along axis %d is 0", axis);
    if (dim == 0)
        return;
    // Exporters write the largest integer for "to the end" in either direction.
    if (step < 0 && (end == INT32_MAX || end == INT64_MAX))
        end = INT64_MIN;
    int64_t highest = step > 0 ? dim : dim - 1;
    start = slice_bound(start, dim, 0, highest);
    end = slice_bound(end, dim, step > 0 ? 0 : -1, highest);
    bool is_empty = step > 0 ? end <= start : end >= start;
    slice->shape.dims[axis] = is_empty ? 0 : (end - start + (step > 0 ? -1 : 1)) / step + 1;
    slice->first += start * slice->strides[axis];
    // Any longer step also takes one element, but could overflow.
    slice->strides[axis] *= MIN(MAX(step, -dim), dim);
}

static Slice slice_of(const OpCall *call) {
    const Tensor *starts = call->in[1], *ends = call->in[2], *steps = call->in[4];
    Slice slice = {.shape = call->in[0]->shape};
    shape_strides(&slice.shape, slice.strides);
    AxisList axes = axis_list_from_input(call->in[3], slice.shape.rank);
    int64_t count = call->in[3] ? axes.count : MIN(tensor_count(starts), axes.count);
    require_count(starts, "starts", count);
    require_count(ends, "ends", count);
    if (steps)
        require_count(steps, "steps", count);
    for (int64_t i = 0; i < count; i++)
        slice_axis(&slice, axes.items[i], tensor_int(starts, i), tensor_int(ends, i),
                   steps ? tensor_int(steps, i) : 1);
    return slice;
}

static void slice_shape(const OpCall *call) {
    call->out[0]->shape = slice_of(call).shape;
}

static void slice_run(const OpCall *call) {
    const Tensor *x = call->in[0];
    Slice slice = slice_of(call);
    strided_read(dtype_size(x->dtype), call->out[0]->data, &slice.shape, element_at(x, slice.first),
                 slice.strides);
}

static void unslice_run(const OpCall *call) {
    OpCall forward = adjoint_as_forward(call);
    Slice slice = slice_of(&forward);
    const Tensor *dy = call->in[ADJOINT_DY], *dx = call->out[0];
    size_t size = dtype_size(dx->dtype);
    StridedAxis axes[MAX_RANK];
    for (int axis = 0; axis < slice.shape.rank; axis++)
        axes[axis] = (StridedAxis){slice.shape.dims[axis], slice.strides[axis],
                                   shape_span(&slice.shape, axis + 1, slice.shape.rank)};
    fill_elements(size, dx->data, ZERO_ELEMENT, tensor_count(dx));
    if (tensor_count(dy) > 0)
        strided_copy(size, element_at(dx, slice.first), dy->data, axes, slice.shape.rank);
}

static const OpDef op_SliceGrad = {AMPC_OP("SliceGrad", "BccccD", "D"), .traits = OP_MOVES,
                                   .shape = shape_from_input_0, .shape_inputs = INPUT(0),
                                   .run = unslice_run};

static void slice_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_SliceGrad, b->dy));
}

const OpDef op_Slice = {"Slice",
                        .traits = OP_MOVES,
                        .precision = CLASS_FOLLOW,
                        .shape = slice_shape,
                        .shape_inputs = INPUT(1) | INPUT(2) | INPUT(3) | INPUT(4),
                        .run = slice_run,
                        .gradient = slice_gradient};
