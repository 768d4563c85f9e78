#include "runtime/layout.h"

#include <string.h>

#include "ir/literal.h"

bool layouts_agree(const Layout *a, const Layout *b) {
    bool agree =
        shape_equal(&a->shape, &b->shape) && a->size == b->size && a->block_count == b->block_count;
    for (int axis = 0; axis < a->shape.rank; axis++)
        agree &= a->strides[axis] == b->strides[axis] || a->shape.dims[axis] == 1;
    for (int i = 0; i < a->block_count; i++)
        agree &= a->block_axes[i] == b->block_axes[i] && a->block_sizes[i] == b->block_sizes[i];
    return agree;
}

int64_t layout_block(const Layout *layout, int axis) {
    int64_t size = 1;
    for (int i = 0; i < layout->block_count; i++)
        size *= layout->block_axes[i] == axis ? layout->block_sizes[i] : 1;
    return size;
}

// Where only the outermost axis is padded, that is all in its last block.
void layout_clear_padding(const Layout *layout, DType dtype, void *data) {
    int64_t count = shape_count(&layout->shape), first = 0;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        int64_t size = layout->shape.dims[axis], block = layout_block(layout, axis);
        int64_t blocks = (size + block - 1) / block;
        if (layout->size == count / size * blocks * block &&
            layout->size == blocks * layout->strides[axis])
            first = (blocks - 1) * layout->strides[axis];
    }
    if (layout->size > count)
        memset((char *)data + (size_t)first * dtype_size(dtype), 0,
               (size_t)(layout->size - first) * dtype_size(dtype));
}

// ---- Copying. Whole blocks are a view with an axis more for each, and so is each ragged end.

typedef struct {
    View blocked, plain;
} Part;

static Part with_axis(Part part, int64_t count, int64_t blocked_stride, int64_t plain_stride) {
    part.blocked.strides[part.blocked.shape.rank] = blocked_stride;
    part.plain.strides[part.plain.shape.rank] = plain_stride;
    shape_push(&part.blocked.shape, count);
    shape_push(&part.plain.shape, count);
    return part;
}

typedef struct {
    const Layout *layout;
    const View *plain;
    bool packs;
} Copy;

static void copy_axes(const Copy *copy, Part part, int axis);

// Copies `count` indices of the axis, in steps of `unit` that lie `stride` apart. `block` is the
// first of the layout's that may divide a step.
static void copy_steps(const Copy *copy, Part part, int axis, int64_t count, int64_t unit,
                       int64_t stride, int block) {
    const Layout *layout = copy->layout;
    int64_t steps = count / unit, plain_stride = unit * copy->plain->strides[axis];
    Part whole = with_axis(part, steps, stride, plain_stride);
    while (block < layout->block_count && layout->block_axes[block] != axis)
        block++;
    if (block == layout->block_count) {
        copy_axes(copy, whole, axis + 1);
        return;
    }
    int64_t finer = unit / layout->block_sizes[block];
    int64_t finer_stride =
        dims_count(layout->block_sizes + block + 1, (size_t)(layout->block_count - block - 1));
    if (steps > 0)
        copy_steps(copy, whole, axis, unit, finer, finer_stride, block + 1);
    part.blocked.data = view_element(&part.blocked, steps * stride);
    part.plain.data = view_element(&part.plain, steps * plain_stride);
    if (count % unit > 0)
        copy_steps(copy, part, axis, count % unit, finer, finer_stride, block + 1);
}

static void copy_axes(const Copy *copy, Part part, int axis) {
    if (axis < copy->plain->shape.rank)
        copy_steps(copy, part, axis, copy->plain->shape.dims[axis],
                   layout_block(copy->layout, axis), copy->layout->strides[axis], 0);
    else
        view_copy(copy->packs ? &part.blocked : &part.plain,
                  copy->packs ? &part.plain : &part.blocked);
}

void layout_copy(const Layout *layout, const void *data, const View *plain, bool packs) {
    copy_axes(&(Copy){layout, plain, packs},
              (Part){{(void *)data, plain->dtype}, {plain->data, plain->dtype}}, 0);
}
