// Checking the elements of training data, so that a bad row stops a run before its first step.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "runtime/optim/fingerprint.h"
#include "runtime/optim/vectors.h"
#include "train/dataset.h"

enum { PIECE = 4096 };

typedef struct {
    const ampc_trainer *trainer;
    const char *name;
    bool is_label;
    DType dtype; // the graph's
    Extremes *extremes;
    const Tensor *tensor; // of the current shard
    int64_t first_row;
} Column;

static int64_t row_of(const Column *column, int64_t element) {
    const Shape *shape = &column->tensor->shape;
    return column->first_row + element / shape_span(shape, 1, shape->rank);
}

static void check_floats(const Column *column, const void *piece, int64_t first, int64_t count) {
    float numbers[PIECE];
    convert_elements(DTYPE_F32, numbers, column->tensor->dtype, piece, count);
    bool is_probability = column->is_label && column->trainer->settings.loss == LOSS_BCE;
    float high = is_probability ? 1 : column->dtype == DTYPE_F16 ? 65504 : FLT_MAX;
    // An input may be an additive mask, which holds -inf.
    float low = is_probability ? 0 : column->is_label ? -FLT_MAX : -INFINITY;
    int64_t bad = vector_find_outside(numbers, count, low, high);
    if (bad == count)
        return;
    Tensor given = {TENSOR_DENSE, column->tensor->dtype, SHAPE(count), (void *)piece};
    double number = tensor_real(&given, bad);
    int64_t row = row_of(column, first + bad);
    if (!isfinite(number))
        fail("array '%s' holds %s in row %" PRId64, column->name,
             isnan(number) ? "NaN" : "an infinity", row);
    fail("array '%s' holds %g in row %" PRId64 ", but %s", column->name, number, row,
         is_probability ? "bce takes labels from 0 to 1"
                        : "that is too large for the model's type");
}

static void check_integers(const Column *column, const void *piece, int64_t first, int64_t count) {
    int64_t numbers[PIECE];
    convert_elements(DTYPE_I64, numbers, column->tensor->dtype, piece, count);
    Extremes *so_far = column->extremes;
    for (int64_t i = 0; i < count; i++) {
        if (column->is_label && numbers[i] < 0 && numbers[i] != IGNORED_LABEL)
            fail("array '%s' holds the class %" PRId64 " in row %" PRId64
                 ", which is out of range: classes count from 0, and %d is ignored",
                 column->name, numbers[i], row_of(column, first + i), IGNORED_LABEL);
        if (numbers[i] < so_far->low) {
            so_far->low = numbers[i];
            so_far->low_row = row_of(column, first + i);
        }
        if (numbers[i] > so_far->high) {
            so_far->high = numbers[i];
            so_far->high_row = row_of(column, first + i);
        }
    }
}

static void scan_tensor(const Column *column, const Shard *shard, size_t index,
                        uint64_t *fingerprint, Progress *progress) {
    Arena *scratch = scratch_arena();
    size_t width = dtype_size(column->tensor->dtype);
    for (int64_t done = 0, count = tensor_count(column->tensor); done < count; done += PIECE) {
        int64_t size = MIN(count - done, PIECE);
        const void *piece = shard_elements(scratch, shard, index, done, size);
        (dtype_in(column->dtype, FLOATS) ? check_floats : check_integers)(column, piece, done,
                                                                          size);
        if (column->trainer->ranks.others)
            *fingerprint = fingerprint_bytes(*fingerprint, piece, (size_t)size * width);
        arena_reset(scratch);
        progress_advance(progress, (uint64_t)size);
    }
    arena_free(scratch);
}

const Extremes *scan_rows(const ampc_trainer *trainer, ampc_dataset *dataset, Progress progress) {
    const Rows *rows = &dataset->rows;
    const Shard *end = rows->shards.items + rows->shards.count;
    uint64_t total = 0;
    for (const Shard *shard = rows->shards.items; shard < end; shard++)
        for (size_t i = 0; i < rows->column_count; i++)
            total += (uint64_t)tensor_count(&shard->columns[i]);
    progress_begin(&progress, "checking the data", total);

    Extremes *extremes = NEW_ARRAY(dataset->arena, Extremes, rows->column_count);
    for (size_t i = 0; i < rows->column_count; i++)
        for (const Shard *shard = rows->shards.items; shard < end; shard++) {
            Column column = {trainer,
                             dataset->column_names[i],
                             is_label_column(trainer, i),
                             rows->dtypes[i],
                             &extremes[i],
                             &shard->columns[i],
                             shard->first};
            scan_tensor(&column, shard, i, &dataset->fingerprint, &progress);
        }
    return extremes;
}

// Twice, as a model may squeeze a lone row's axis away.
static void try_row(ampc_trainer *trainer, const Rows *rows, int64_t row, const char *description) {
    Arena *scratch = scratch_arena();
    int64_t count = trainer->training->fixed_batch ? trainer->training->fixed_batch : 2;
    int64_t *indices = NEW_ARRAY(scratch, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        indices[i] = row;
    Subject subject;
    subject_open_text(&subject, description);
    run_batch(scratch, trainer, &(BatchRun){&trainer->evaluator, rows, {indices, 0, count}});
    subject_close(&subject);
    arena_free(scratch);
}

static void try_extreme(ampc_trainer *trainer, const ampc_dataset *dataset, size_t column,
                        int64_t number, int64_t row, bool *is_tried) {
    if (number == 0 || is_tried[row]) // every table has an entry 0
        return;
    is_tried[row] = true;
    try_row(trainer, &dataset->rows, row,
            arena_format(dataset->arena, "row %" PRId64 ", where '%s' holds %" PRId64, row,
                         dataset->column_names[column], number));
}

static int64_t length_in(const Shard *shard, size_t column) {
    return shard->columns[column].shape.dims[1];
}

// Two arrays that are equally long in the first row most often have to be in all.
static void try_uneven_row(ampc_trainer *trainer, const ampc_dataset *dataset, size_t a, size_t b) {
    const Rows *rows = &dataset->rows;
    const Shard *first = shard_of(rows, 0), *end = rows->shards.items + rows->shards.count;
    const Shard *shard = first;
    while (shard < end && (shard->count == 0 || length_in(shard, a) == length_in(shard, b)))
        shard++;
    if (shard != first && shard != end)
        try_row(trainer, rows, shard->first,
                arena_format(dataset->arena,
                             "row %" PRId64 ", where '%s' has length %" PRId64
                             " and '%s' has %" PRId64,
                             shard->first, dataset->column_names[a], length_in(shard, a),
                             dataset->column_names[b], length_in(shard, b)));
}

static void try_uneven_rows(ampc_trainer *trainer, const ampc_dataset *dataset) {
    const Rows *rows = &dataset->rows;
    for (size_t i = 0, previous = SIZE_MAX; rows->is_ragged && i < rows->column_count; i++) {
        if (rows->is_shared[i] || rows->shards.items[0].columns[i].shape.rank < 2)
            continue;
        if (previous != SIZE_MAX)
            try_uneven_row(trainer, dataset, previous, i);
        previous = i;
    }
}

void try_extreme_rows(ampc_trainer *trainer, const ampc_dataset *dataset,
                      const Extremes *extremes) {
    Arena *scratch = scratch_arena();
    bool *is_tried = NEW_ARRAY(scratch, bool, dataset->rows.count);
    is_tried[0] = true;
    try_row(trainer, &dataset->rows, 0, "row 0");
    try_uneven_rows(trainer, dataset);
    for (size_t i = 0; i < dataset->rows.column_count; i++) {
        if (dataset->rows.is_shared[i])
            continue;
        try_extreme(trainer, dataset, i, extremes[i].high, extremes[i].high_row, is_tried);
        try_extreme(trainer, dataset, i, extremes[i].low, extremes[i].low_row, is_tried);
    }
    arena_free(scratch);
}
