// What gathering and scattering share: turning index tensors into checked positions.
#pragma once

#include "ops/tensor.h"

// Part of a tensor, as runs of `length` elements. Run i starts at element positions[i] * length.
typedef struct {
    const int64_t *positions;
    int64_t count, length;
} Runs;

// Indices may count from the end. One that is out of range fails, with the bound.

// The indices as positions along an axis.
const int64_t *positions_along_axis(Arena *arena, const Shape *data, const Tensor *indices,
                                    int axis);

// One element for each index, which replaces the element's own coordinate along the axis.
void check_element_indices(const Shape *data, const Shape *indices, int axis);
Runs runs_of_elements(Arena *arena, const Shape *data, const Tensor *indices, int axis);

// One slice for each tuple of coordinates in the indices' last axis. The first `batch_rank` axes of
// the data and the indices correspond. The shape is that of all the slices together.
Shape shape_of_tuples(const Shape *data, const Shape *indices, int64_t batch_rank);
Runs runs_of_tuples(Arena *arena, const Shape *data, const Tensor *indices, int batch_rank);

// The other way round: position p occurs at the indices members[starts[p]..starts[p + 1]), which
// rise.
typedef struct {
    const int64_t *starts, *members;
} Buckets;

// The positions must be in [0, bound).
Buckets buckets_of(Arena *arena, const int64_t *positions, int64_t count, int64_t bound);

// Packs the runs into `to`.
void take_runs(void *to, const Tensor *from, Runs runs);
// Packs the slices at valid positions along an axis.
void take_along_axis(void *to, const Tensor *from, int axis, const int64_t *positions,
                     int64_t count);
