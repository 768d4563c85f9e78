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

// How the rows of a batch are cut, or padded, to the length of its longest.
typedef struct {
    const unsigned *axes; // by column: a bit for each axis that runs along a row
    const int *fillers;   // by column
    int64_t width;        // of the widest shard, which no batch exceeds
    bool is_left;         // the padding comes before a row
    int64_t length;       // of every batch; 0 to follow its rows
} Padding;

// The shards agree in all but their numbers of rows, their element types and their widths.
typedef struct {
    size_t column_count;
    const DType *dtypes; // by column: as the graph takes it
    bool *is_shared;     // by column: it has no axis of rows, and holds for all of them
    bool *is_made_up;    // by column: the data lack it; see tokens.h
    VEC(Shard) shards;
    int64_t count;
    bool is_ragged;         // the shards' rows differ in shape
    const int64_t *lengths; // by row; null if all batches are equally long
    const Padding *padding; // null if rows stay as they are
} Rows;

const Shard *shard_of(const Rows *rows, int64_t row);
// Each new length costs the executor a plan, so a batch's is rounded up to one of a few.
int64_t rounded_length(int64_t length);

// Some of the rows: indices[first..first + count), or the rows of those numbers without indices.
typedef struct {
    const int64_t *indices;
    int64_t first, count;
} Selection;

// Copies the selected rows into a tensor for each column, in the graph's types.
void rows_gather(Arena *arena, const Rows *rows, Selection selection, Tensor *columns);

// How many of the selection's first rows can share a batch.
int64_t rows_alike(const Rows *rows, Selection selection);

// At most `count` of a selection's rows, from its row `first`.
static inline Selection selection_part(Selection whole, int64_t first, int64_t count) {
    return (Selection){whole.indices, whole.first + first, MIN(count, whole.count - first)};
}

// One of `parts` shares, which are multiples of `unit` rows and as even as that allows.
Selection selection_share(Selection whole, int64_t part, int64_t parts, int64_t unit);

// A permutation of [0, count) that depends on the key alone.
void rows_shuffle(int64_t *indices, int64_t count, uint64_t key);
// Rearranges a permutation so that each step of `step_rows` gets rows of similar lengths.
void rows_group(int64_t *indices, const Rows *rows, int64_t step_rows, uint64_t key);
