// Where a descriptor puts each element, and copying between two such layouts. oneDNN's own
// reorder takes tens of nanoseconds for each half element.
#pragma once

#include "runtime/dnnl/primitive.h"

// Axes may be cut into blocks, which lie innermost, in order. All figures count elements.
typedef struct {
    Shape shape;
    int64_t size;              // with the padding of incomplete blocks, which must be zero
    int64_t strides[MAX_RANK]; // from one outermost block to the next
    int block_count;
    int64_t block_axes[MAX_RANK], block_sizes[MAX_RANK];
} Layout;

Layout layout_of(Desc desc);
bool layouts_agree(const Layout *a, const Layout *b);

// The part of a tensor where the index along one axis is in [begin, end).
typedef struct {
    int axis;
    int64_t begin, end;
} Slab;

typedef struct Relayout Relayout;

// Prepares to copy a slab of a tensor, or all of it for a null slab. Where one shape is
// larger than the other, the excess counts as padding.
const Relayout *relayout_new(Arena *arena, const Layout *to, const Layout *from, const Slab *slab);
// `to` is the whole tensor, and `from` starts at the slab. Padding is not written.
void relayout_run(const Relayout *relayout, DType dtype, void *to, const void *from);
