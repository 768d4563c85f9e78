#include "ops/view.h"

#include "base/parallel.h"
#include "ir/literal.h"
#include "ops/movement/strided.h"

View view_dense(const void *data, DType dtype, Shape shape) {
    View view = {(void *)data, dtype, shape};
    shape_strides(&shape, view.strides);
    return view;
}

View view_new(Arena *arena, DType dtype, Shape shape) {
    size_t count = (size_t)dims_count(shape.dims, (size_t)shape.rank);
    return view_dense(arena_buffer(arena, count, dtype_size(dtype)), dtype, shape);
}

View view_permuted(const View *view, const int64_t *order) {
    View permuted = *view;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        permuted.shape.dims[axis] = view->shape.dims[order[axis]];
        permuted.strides[axis] = view->strides[order[axis]];
    }
    return permuted;
}

// From the last axis on, each takes its size out of a run of the view's axes that lie as one.
bool view_reshape(const View *view, const Shape *shape, View *reshaped) {
    *reshaped = view_dense(view->data, view->dtype, *shape);
    int64_t run = 1, stride = 1;
    for (int axis = shape->rank - 1, from = view->shape.rank; axis >= 0 && shape_count(shape);
         axis--) {
        while (run % shape->dims[axis] != 0) {
            from--;
            if (run == 1)
                stride = view->strides[from];
            else if (view->shape.dims[from] > 1 && view->strides[from] != stride * run)
                return false;
            run *= view->shape.dims[from];
        }
        reshaped->strides[axis] = stride;
        stride *= shape->dims[axis];
        run /= shape->dims[axis];
    }
    return true;
}

View view_of_strided(Arena *arena, const Tensor *tensor) {
    View view = view_of(tensor);
    if (!tensor->strided || view_reshape(tensor->strided, &tensor->shape, &view))
        return view;
    View copy = view_new(arena, tensor->strided->dtype, tensor->strided->shape);
    view_copy(&copy, tensor->strided);
    return view_dense(copy.data, copy.dtype, tensor->shape);
}

View view_slice(View view, int axis, int64_t first, int64_t count) {
    view.data = view.data ? view_element(&view, first * view.strides[axis]) : NULL;
    view.shape.dims[axis] = count;
    return view;
}

typedef struct {
    const View *to, *from;
    StridedAxis axes[MAX_RANK]; // in the destination's order
    int rank;
    int64_t run; // of elements that are neighbours on both sides, and not among the axes
} Copy;

static void add_axis(Copy *copy, StridedAxis axis) {
    int i = copy->rank++;
    for (; i > 0 && copy->axes[i - 1].to_stride < axis.to_stride; i--)
        copy->axes[i] = copy->axes[i - 1];
    copy->axes[i] = axis;
}

static void convert_runs(void *context, int64_t begin, int64_t end) {
    const Copy *copy = context;
    for (int64_t number = begin; number < end; number++) {
        int64_t to = 0, from = 0, rest = number;
        for (int i = copy->rank - 1; i >= 0; rest /= copy->axes[i--].count) {
            to += rest % copy->axes[i].count * copy->axes[i].to_stride;
            from += rest % copy->axes[i].count * copy->axes[i].from_stride;
        }
        convert_elements(copy->to->dtype, view_element(copy->to, to), copy->from->dtype,
                         view_element(copy->from, from), copy->run);
    }
}

static void clear_excess(const View *to, const Shape *given) {
    StridedAxis axes[MAX_RANK];
    for (int i = 0; i < given->rank; i++)
        axes[i] = (StridedAxis){to->shape.dims[i], to->strides[i]};
    for (int i = 0; i < given->rank; i++) {
        if (axes[i].count <= given->dims[i])
            continue;
        axes[i].count -= given->dims[i];
        strided_copy(dtype_size(to->dtype), view_element(to, given->dims[i] * to->strides[i]),
                     ZERO_ELEMENT, axes, given->rank);
        axes[i].count = given->dims[i];
    }
}

void view_copy(const View *to, const View *from) {
    clear_excess(to, &from->shape);
    Copy copy = {to, from, .run = 1};
    int64_t count = 1;
    for (int i = 0; i < to->shape.rank; i++) {
        int64_t common = MIN(to->shape.dims[i], from->shape.dims[i]);
        if (common != 1)
            add_axis(&copy, (StridedAxis){common, to->strides[i], from->strides[i]});
        count *= common;
    }
    if (to->dtype == from->dtype || count == 0) {
        strided_copy(dtype_size(to->dtype), to->data, from->data, copy.axes, copy.rank);
        return;
    }
    while (copy.rank > 0 && copy.axes[copy.rank - 1].to_stride == copy.run &&
           copy.axes[copy.rank - 1].from_stride == copy.run)
        copy.run *= copy.axes[--copy.rank].count;
    parallel_for(count / copy.run, grain_for(copy.run), convert_runs, &copy);
}

View view_converted(Arena *arena, View view, DType dtype) {
    if (view.dtype == dtype)
        return view;
    View copy = view_new(arena, dtype, view.shape);
    view_copy(&copy, &view);
    return copy;
}
