// Blocked layouts, as kernels want their weights, and copying between two of them.
#pragma once

#include "base/arena.h"
#include "ops/view.h"

// Axes may be cut into blocks, which lie innermost, in order. All figures count elements.
typedef struct {
    Shape shape;
    int64_t size;              // with the padding of incomplete blocks, which must be zero
    int64_t strides[MAX_RANK]; // from one outermost block to the next
    int block_count;
    int64_t block_axes[MAX_RANK], block_sizes[MAX_RANK];
} Layout;

Layout layout_of_view(const View *view); // which has no gaps
bool layouts_agree(const Layout *a, const Layout *b);
// An element's offset is the sum of these over the axes.
int64_t layout_offset(const Layout *layout, int axis, int64_t index);
int64_t layout_block(const Layout *layout, int axis); // the size of its outermost blocks
void layout_clear_padding(const Layout *layout, DType dtype, void *data);

typedef struct Relayout Relayout;

// Prepares to copy the elements that both shapes have.
const Relayout *relayout_new(Arena *arena, const Layout *to, const Layout *from);
void relayout_run(const Relayout *relayout, DType dtype, void *to, const void *from);
