// Training data as rows, and the order in which they are visited.
#pragma once

#include "data/stored.h"

// Rows that lie together: a tensor for each column, whose axis 0 runs over the rows.
typedef struct {
    int64_t first, count;
    Tensor *columns;
    const StoredArray **stored; // by column: where its elements are, unless the tensor has them
} Shard;

// `count` of a column's elements: in place, or else read into the arena.
const void *shard_elements(Arena *arena, const Shard *shard, size_t column, int64_t first,
                           int64_t count);

// The shards agree in all but their numbers of rows and their element types.
typedef struct {
    size_t column_count;
    const DType *dtypes; // by column: as the graph takes it
    bool *is_shared;     // by column: it has no axis of rows, and holds for all of them
    VEC(Shard) shards;
    int64_t count;
} Rows;

// Some of the rows: indices[first..first + count), or the rows of those numbers without indices.
typedef struct {
    const int64_t *indices;
    int64_t first, count;
} Selection;

// Copies the selected rows into a tensor for each column, in the graph's types.
void rows_gather(Arena *arena, const Rows *rows, Selection selection, Tensor *columns);

// At most `count` of a selection's rows, from its row `first`.
static inline Selection selection_part(Selection whole, int64_t first, int64_t count) {
    return (Selection){whole.indices, whole.first + first, MIN(count, whole.count - first)};
}

// One of `parts` shares, which are multiples of `unit` rows and as even as that allows.
Selection selection_share(Selection whole, int64_t part, int64_t parts, int64_t unit);

// A permutation of [0, count) that depends on the key alone.
void rows_shuffle(int64_t *indices, int64_t count, uint64_t key);
