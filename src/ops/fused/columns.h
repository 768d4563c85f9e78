// Passes over tensors of any float type that are rows of `columns` elements, with numbers of its
// own for each column. The results do not depend on the number of threads.
#pragma once

#include "base/arena.h"
#include "ops/tensor.h"

// With d = x - center: the sums of y and of y * d. For a null y, those of d and of d * d.
typedef struct {
    const double *plain, *products;
} ColumnSums;
ColumnSums column_sums(Arena *arena, const Tensor *x, const Tensor *y, const float *centers,
                       int64_t columns);

// to = (x - center) * slope + offset, plus y * factor unless y is null.
typedef struct {
    float *centers, *slopes, *offsets, *factors;
} ColumnLines;
void column_map(const Tensor *to, const Tensor *x, const Tensor *y, const ColumnLines *lines,
                int64_t columns);
