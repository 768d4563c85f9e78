#include "train/padding.h"

#include <inttypes.h>

#include "base/budget.h"
#include "compile/input_kinds.h"
#include "runtime/optim/fingerprint.h"

typedef enum { IS_OTHER, IS_MASK, IS_LABELS } ColumnRole;

// One attempt to find the rows' lengths.
typedef struct {
    ampc_trainer *trainer;
    const Rows *rows;
    const ColumnRole *roles; // by column
    size_t mask;
    int mask_axis;
    const unsigned *axes; // as in Padding
    // By row: how much of it must stay, counted from its start and from its end.
    int64_t *from_start, *from_end;
    bool *is_unlabelled;
} Survey;

// ---- Columns

static InputKind column_kind(const ampc_trainer *trainer, size_t column) {
    const Graph *graph = trainer->model->graph;
    for (size_t i = 0; !is_label_column(trainer, column) && i < graph->inputs.count; i++)
        if (same(graph->inputs.items[i].value->name, column_input(trainer, column)->value->name))
            return input_kind(&graph->inputs.items[i]);
    return INPUT_PLAIN;
}

static bool is_free(const Declaration *declared, int axis) {
    return declared->rank < 0 || declared->dims[axis].size < 0;
}

// The axis of a mask that has one element for each position; 0 for any other input.
static int length_axis(const Declaration *declared) {
    int found = declared->rank < 0;
    for (int axis = 1; axis < declared->rank; axis++) {
        if (declared->dims[axis].size == 1)
            continue;
        if (found || !is_free(declared, axis))
            return 0;
        found = axis;
    }
    return found;
}

static bool is_mask(const ampc_trainer *trainer, size_t column) {
    return length_axis(column_input(trainer, column)) && column_kind(trainer, column) == INPUT_MASK;
}

bool takes_mask(const ampc_trainer *trainer) {
    for (size_t i = 0; i < trainer->training->step.data_count; i++)
        if (is_mask(trainer, i))
            return true;
    return false;
}

static ColumnRole role_of(const ampc_trainer *trainer, const ampc_dataset *dataset, size_t column,
                          const Extremes *extremes) {
    const Rows *rows = &dataset->rows;
    if (rows->is_shared[column] || rows->shards.items[0].columns[column].shape.rank < 2)
        return IS_OTHER;
    if (is_label_column(trainer, column))
        return IS_LABELS;
    bool may_be_labels = trainer->settings.loss == LOSS_MODEL &&
                         dtype_in(rows->dtypes[column], ONLY(DTYPE_I64) | ONLY(DTYPE_I32));
    if (may_be_labels &&
        (extremes->low == IGNORED_LABEL || column_kind(trainer, column) == INPUT_PLAIN))
        return IS_LABELS;
    return is_mask(trainer, column) && extremes->low >= 0 && extremes->high <= 1 ? IS_MASK
                                                                                 : IS_OTHER;
}

static int64_t width_of(const Survey *survey, const Shard *shard) {
    return shard->columns[survey->mask].shape.dims[survey->mask_axis];
}

// Those that are as long as the mask in every shard. Labels that are numbers have no value that
// the loss ignores, so they are never cut or padded.
static unsigned axes_of(const Survey *survey, size_t column) {
    const Rows *rows = survey->rows;
    if (is_label_column(survey->trainer, column) && dtype_in(rows->dtypes[column], FLOATS))
        return 0;
    unsigned axes = 0;
    for (int axis = 1; axis < rows->shards.items[0].columns[column].shape.rank; axis++) {
        bool follows = is_free(column_input(survey->trainer, column), axis);
        for (const Shard *shard = rows->shards.items;
             follows && shard < rows->shards.items + rows->shards.count; shard++)
            follows = shard->columns[column].shape.dims[axis] == width_of(survey, shard);
        axes |= (unsigned)follows << axis;
    }
    return axes;
}

// Whether padding those axes would make all rows alike.
static bool evens_out(const Rows *rows, const unsigned *axes) {
    const Shard *first = rows->shards.items;
    for (const Shard *shard = first; shard < first + rows->shards.count; shard++)
        for (size_t i = 0; i < rows->column_count; i++)
            for (int axis = 1; axis < first->columns[i].shape.rank; axis++)
                if (!(axes[i] >> axis & 1) &&
                    shard->columns[i].shape.dims[axis] != first->columns[i].shape.dims[axis])
                    return false;
    return true;
}

// ---- Lengths

typedef struct {
    int64_t first, end; // empty unless first < end
} Span;

// The positions along an axis at which a row holds something other than the filler.
static Span span_along(const float *row, const Shape *shape, int axis, float filler, Span span) {
    int64_t inner = shape_span(shape, axis + 1, shape->rank);
    for (int64_t outer = shape_span(shape, 1, axis); outer > 0; outer--)
        for (int64_t position = 0; position < shape->dims[axis]; position++)
            for (int64_t i = 0; i < inner; i++)
                if (*row++ != filler)
                    span = (Span){MIN(span.first, position), MAX(span.end, position + 1)};
    return span;
}

static void measure_row(const Survey *survey, const Shard *shard, size_t column, int64_t row,
                        const float *elements, int filler) {
    const Shape *shape = &shard->columns[column].shape;
    int64_t width = width_of(survey, shard);
    Span span = {width, 0};
    for (int axis = 1; axis < shape->rank; axis++)
        if (survey->axes[column] >> axis & 1)
            span = span_along(elements, shape, axis, (float)filler, span);
    if (survey->roles[column] == IS_LABELS) {
        survey->is_unlabelled[row] |= span.first >= span.end;
        // A loss that shifts its labels reads the position before the first.
        span.first -= span.first > 0 && span.first < span.end &&
                      survey->trainer->settings.loss != LOSS_CROSS_ENTROPY;
    } else if (column == survey->mask && span.first >= span.end) {
        span = (Span){0, width}; // attention that is hidden everywhere looks everywhere
    }
    survey->from_start[row] = MAX(survey->from_start[row], span.end);
    survey->from_end[row] = MAX(survey->from_end[row], width - span.first);
}

static void measure_column(const Survey *survey, size_t column, int filler) {
    enum { PIECE = 1 << 16 };
    const Rows *rows = survey->rows;
    Arena *scratch = scratch_arena();
    for (const Shard *shard = rows->shards.items; shard < rows->shards.items + rows->shards.count;
         shard++) {
        const Tensor *tensor = &shard->columns[column];
        int64_t size = shape_span(&tensor->shape, 1, tensor->shape.rank);
        int64_t at_once = MAX(PIECE / MAX(size, 1), 1);
        for (int64_t first = 0; first < shard->count; first += at_once) {
            int64_t count = MIN(shard->count - first, at_once);
            float *numbers = arena_buffer(scratch, (size_t)(count * size), sizeof *numbers);
            convert_elements(DTYPE_F32, numbers, tensor->dtype,
                             shard_elements(scratch, shard, column, first * size, count * size),
                             count * size);
            for (int64_t i = 0; i < count; i++)
                measure_row(survey, shard, column, shard->first + first + i, numbers + i * size,
                            filler);
            arena_reset(scratch);
            budget_check();
        }
    }
    arena_free(scratch);
}

// Labels that are one of the inputs hold its padding, which only the mask tells apart.
static bool repeats_an_input(const ampc_dataset *dataset, size_t column) {
    for (size_t i = 0; i < column; i++)
        if (same(dataset->column_names[i], dataset->column_names[column]))
            return true;
    return false;
}

// The rows as they would be if the masks hid the positions at which they hold `hidden`.
static Rows padded_rows(Arena *arena, Survey *survey, const ampc_dataset *dataset, int hidden) {
    Rows rows = dataset->rows;
    int *fillers = NEW_ARRAY(arena, int, rows.column_count);
    survey->from_start = NEW_ARRAY(arena, int64_t, rows.count);
    survey->from_end = NEW_ARRAY(arena, int64_t, rows.count);
    survey->is_unlabelled = NEW_ARRAY(arena, bool, rows.count);
    for (size_t i = 0; i < rows.column_count; i++) {
        if (survey->roles[i] == IS_OTHER || !survey->axes[i])
            continue;
        fillers[i] = survey->roles[i] == IS_MASK ? hidden : IGNORED_LABEL;
        if (!repeats_an_input(dataset, i))
            measure_column(survey, i, fillers[i]);
    }
    int64_t saved_on_left = 0;
    for (int64_t row = 0; row < rows.count; row++)
        saved_on_left += survey->from_start[row] - survey->from_end[row];
    Padding padding = {arena_copy(arena, survey->axes, rows.column_count, sizeof *survey->axes),
                       fillers, .is_left = saved_on_left > 0};
    for (size_t i = 0; i < rows.shards.count; i++)
        padding.width = MAX(padding.width, width_of(survey, &rows.shards.items[i]));
    rows.lengths = padding.is_left ? survey->from_end : survey->from_start;
    rows.padding = arena_copy(arena, &padding, 1, sizeof padding);
    return rows;
}

// ---- Deciding

// INT64_MAX if no row has labels and a length.
static int64_t shortest_length(const Survey *survey, const Rows *rows) {
    int64_t shortest = INT64_MAX;
    for (int64_t row = 0; row < rows->count; row++)
        if (!survey->is_unlabelled[row] && rows->lengths[row] > 0)
            shortest = MIN(shortest, rows->lengths[row]);
    return shortest;
}

// It takes short rows, to which padding makes the most difference.
static bool passes_trial(const Survey *survey, const Rows *rows, int64_t shortest) {
    enum { MOST_ROWS = 4 };
    ampc_trainer *trainer = survey->trainer;
    int64_t fixed = trainer->training->fixed_batch, found = 0, length = 0;
    int64_t count = fixed ? fixed : MIN(trainer->settings.batch_size, MOST_ROWS);
    int64_t limit = shortest + (rows->padding->width - shortest) / 4;
    Arena *scratch = scratch_arena();
    int64_t *indices = NEW_ARRAY(scratch, int64_t, count);
    for (int64_t row = 0; row < rows->count && found < count; row++)
        if (!survey->is_unlabelled[row] && rows->lengths[row] <= limit) {
            indices[found++] = row;
            length = MAX(length, rows->lengths[row]);
        }
    for (int64_t i = found; i < count; i++)
        indices[i] = indices[i - found];
    bool passes =
        padding_is_harmless(trainer, rows, (Selection){indices, 0, count}, MAX(length, shortest));
    arena_free(scratch);
    return passes;
}

static bool is_harmless(const Survey *survey, const Rows *rows, int64_t shortest, bool remembers) {
    if (!remembers)
        return passes_trial(survey, rows, shortest);
    const Padding *padding = rows->padding;
    Verdict *verdict =
        &survey->trainer->padding_verdicts[padding->fillers[survey->mask]][padding->is_left];
    if (*verdict == UNTRIED)
        *verdict = passes_trial(survey, rows, shortest) ? IS_HARMLESS : IS_HARMFUL;
    return *verdict == IS_HARMLESS;
}

// False if no column is a mask.
static bool start_survey(Arena *arena, Survey *survey, const ampc_dataset *dataset,
                         const Extremes *extremes) {
    const Rows *rows = survey->rows;
    ColumnRole *roles = NEW_ARRAY(arena, ColumnRole, rows->column_count);
    for (size_t i = 0; i < rows->column_count; i++)
        roles[i] = role_of(survey->trainer, dataset, i, &extremes[i]);
    while (survey->mask < rows->column_count && roles[survey->mask] != IS_MASK)
        survey->mask++;
    if (survey->mask == rows->column_count)
        return false;
    survey->mask_axis = length_axis(column_input(survey->trainer, survey->mask));
    unsigned *axes = NEW_ARRAY(arena, unsigned, rows->column_count);
    for (size_t i = 0; i < rows->column_count; i++)
        axes[i] = axes_of(survey, i);
    survey->roles = roles;
    survey->axes = axes;
    return true;
}

// Rows that are run apart are grouped too, so that a step has few runs.
static const int64_t *widths_by_row(Arena *arena, const Survey *survey) {
    int64_t *widths = NEW_ARRAY(arena, int64_t, survey->rows->count);
    for (int64_t row = 0; row < survey->rows->count; row++)
        widths[row] = width_of(survey, shard_of(survey->rows, row));
    return widths;
}

// Returns whether a trial failed. A mask of transformers' hides with 0, and one of torch.nn's
// with 1.
static bool choose_padding(ampc_trainer *trainer, ampc_dataset *dataset, const Extremes *extremes,
                           bool remembers) {
    Arena *scratch = scratch_arena();
    Rows *rows = &dataset->rows;
    Survey survey = {trainer, rows};
    bool has_mask = start_survey(scratch, &survey, dataset, extremes), has_failed = false;
    for (int hidden = 0; has_mask && hidden < 2 && !rows->padding && evens_out(rows, survey.axes);
         hidden++) {
        Arena *arena = arena_new(scratch);
        Rows padded = padded_rows(arena, &survey, dataset, hidden);
        int64_t shortest = shortest_length(&survey, &padded), width = padded.padding->width;
        if (shortest >= width || (!rows->is_ragged && rounded_length(shortest) >= width))
            continue;
        has_failed = !is_harmless(&survey, &padded, shortest, remembers);
        if (has_failed)
            continue;
        *rows = padded;
        arena_move(arena, dataset->arena);
    }
    if (has_mask && rows->is_ragged && !rows->padding)
        rows->lengths = widths_by_row(dataset->arena, &survey);
    arena_free(scratch);
    require_batches(trainer, rows);
    return has_failed;
}

void require_batches(const ampc_trainer *trainer, const Rows *rows) {
    int64_t fixed = trainer->training->fixed_batch;
    if (rows->is_ragged && !rows->padding && fixed > 1)
        fail("the rows differ in length, and padding would change the loss, but the model takes "
             "exactly %" PRId64 " at a time; export it with a dynamic batch axis",
             fixed);
}

void settle_padding(ampc_trainer *trainer, ampc_dataset *dataset, const Extremes *extremes) {
    bool has_failed = choose_padding(trainer, dataset, extremes, false);
    const Rows *rows = &dataset->rows;
    if (rows->padding && trainer->options.wants_advice) // it changes only the speed
        trainer_note(trainer, "%s: each batch is %s to its longest row, of at most %" PRId64,
                     dataset->name, rows->is_ragged ? "padded" : "cut", rows->padding->width);
    else if (!rows->padding && rows->is_ragged)
        note_of_data(trainer,
                     "%s: padding would change the loss, so rows of different lengths are run "
                     "apart, which is slower",
                     dataset->name);
    else if (has_failed)
        note_of_data(trainer,
                     "%s: the loss depends on the padding, in spite of the mask, so the rows are "
                     "left whole",
                     dataset->name);
    // Ranks that decided otherwise would take the rows in another order.
    if (trainer->ranks.others && rows->padding)
        dataset->fingerprint = fingerprint_number(dataset->fingerprint, rows->padding->is_left);
}

void pad_callers_batch(ampc_trainer *trainer, ampc_dataset *batch, const Extremes *extremes) {
    if (batch->rows.is_ragged && trainer->settings.loss != LOSS_CUSTOM)
        choose_padding(trainer, batch, extremes, true);
}
