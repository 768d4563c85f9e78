// Blocked layouts, as kernels want their weights.
#pragma once

#include "ops/view.h"

// Axes may be cut into blocks, which lie innermost, in order. All figures count elements.
typedef struct {
    Shape shape;
    int64_t size;              // with the padding of incomplete blocks, which must be zero
    int64_t strides[MAX_RANK]; // from one outermost block to the next
    int block_count;
    int64_t block_axes[MAX_RANK], block_sizes[MAX_RANK];
} Layout;

bool layouts_agree(const Layout *a, const Layout *b);
int64_t layout_block(const Layout *layout, int axis); // the size of its outermost blocks
void layout_clear_padding(const Layout *layout, DType dtype, void *data);
// Copies a view's elements to their places in the layout's data, or unless it `packs`, back. The
// view may be the shorter.
void layout_copy(const Layout *layout, const void *data, const View *plain, bool packs);
