// Finding the inputs and the labels among a user's arrays, and checking their shapes and types.
#include <inttypes.h>

#include "compile/stack.h"
#include "data/claim.h"
#include "data/unread.h"
#include "train/dataset.h"
#include "train/padding.h"
#include "train/tokens.h"

// Of a dataset's files. The others are opened for each read.
enum { MOST_OPEN_FILES = 32 };

const Declaration *column_input(const ampc_trainer *trainer, size_t column) {
    return &trainer->training->step.model->graph->inputs.items[column];
}

bool is_label_column(const ampc_trainer *trainer, size_t column) {
    return trainer->settings.loss != LOSS_MODEL && column + 1 == trainer->training->step.data_count;
}

static const char *column_name(const ampc_trainer *trainer, size_t column) {
    return is_label_column(trainer, column) ? trainer->settings.target
                                            : column_input(trainer, column)->value->name;
}

static ampc_dataset *dataset_new(Arena *arena, const ampc_trainer *trainer, const char *name) {
    size_t count = trainer->training->step.data_count;
    ampc_dataset *dataset = NEW(arena, ampc_dataset);
    DType *dtypes = NEW_ARRAY(arena, DType, count);
    *dataset = (ampc_dataset){
        arena,
        arena_format(arena, "%s", name),
        {count, dtypes, NEW_ARRAY(arena, bool, count), NEW_ARRAY(arena, bool, count)},
        NEW_ARRAY(arena, const char *, count)};
    for (size_t i = 0; i < count; i++) {
        dtypes[i] = column_input(trainer, i)->value->type.dtype;
        dataset->column_names[i] = arena_format(arena, "%s", column_name(trainer, i));
    }
    return dataset;
}

static Wanted wanted_for(Arena *arena, const ampc_dataset *dataset, const ampc_trainer *trainer) {
    Wanted wanted = wanted_new(arena, trainer->source->ir->graph);
    for (size_t i = 0; i < dataset->rows.column_count; i++)
        map_put(arena, &wanted.names, dataset->column_names[i], (void *)column_input(trainer, i));
    want_token_arrays(arena, trainer, &wanted);
    wanted.needs_labels = wanted.names.count > 1;
    return wanted;
}

static _Noreturn void fail_missing(Arena *arena, const ampc_trainer *trainer, Arrays arrays,
                                   size_t column) {
    for (size_t i = 0; i < arrays.tensors.count; i++)
        PUSH(arena, arrays.unread, arrays.tensors.items[i].name);
    const char *name = column_name(trainer, column), *others = names_text(arena, arrays.unread);
    if (is_label_column(trainer, column))
        fail("the labels are missing: there is no array '%s' (it has %s); name the labels' array "
             "with --target",
             name, others);
    fail("the model's input '%s' is missing (it has %s)", name, others);
}

// The first sample settles which array a column holds.
static void settle_source(ampc_dataset *dataset, size_t column, const char *name, bool is_made_up) {
    const char **settled = &dataset->column_names[column];
    if (dataset->rows.shards.count == 0) {
        *settled = arena_format(dataset->arena, "%s", name);
        dataset->rows.is_made_up[column] = is_made_up;
    } else if (is_made_up != dataset->rows.is_made_up[column] || !same(name, *settled)) {
        fail("array '%s' is in some samples and not in others", is_made_up ? *settled : name);
    }
}

// A custom loss has the outputs' gradient in place of labels, and a forward pass has none yet.
static const float ZERO = 0;
static const NamedTensor NO_GRADIENT = {"", {TENSOR_DENSE, DTYPE_F32, .data = (void *)&ZERO}};

// One for each column.
static NamedTensor *find_arrays(Arena *arena, ampc_dataset *dataset, const ampc_trainer *trainer,
                                Arrays arrays) {
    Map by_name = {0};
    for (size_t i = 0; i < arrays.tensors.count; i++)
        map_put(arena, &by_name, arrays.tensors.items[i].name, &arrays.tensors.items[i]);
    size_t count = trainer->training->step.data_count;
    NamedTensor *columns = NEW_ARRAY(arena, NamedTensor, count);
    for (size_t i = 0; i < count; i++) {
        bool is_made_up = trainer->settings.loss == LOSS_CUSTOM && is_label_column(trainer, i);
        const NamedTensor *array =
            is_made_up ? &NO_GRADIENT : map_get(&by_name, column_name(trainer, i));
        array = array ? array : token_array(arena, trainer, &by_name, i, &is_made_up);
        if (!array)
            fail_missing(arena, trainer, arrays, i);
        settle_source(dataset, i, array->name, is_made_up);
        columns[i] = *array;
    }
    return columns;
}

// Batches of the model's fixed size that are stacked along a new axis become rows.
static void join_batches(const ampc_trainer *trainer, NamedTensor *columns, size_t count) {
    int64_t size = trainer->training->fixed_batch;
    bool is_stacked = false;
    for (size_t i = 0; size && i < count; i++) {
        Shape *shape = &columns[i].tensor.shape;
        bool has_axis = is_label_column(trainer, i) ? is_stacked
                                                    : has_new_axis(column_input(trainer, i), shape);
        if (!has_axis || shape->rank < 2 || shape->dims[1] != size)
            continue;
        is_stacked = true;
        shape->dims[1] *= shape->dims[0];
        *shape = shape_from(shape->dims + 1, (size_t)shape->rank - 1);
    }
}

// A scalar holds for all rows, and so does an array of just the size that its input declares for
// axis 0. If that size could be a batch's, it takes another input with more rows to tell.
static void find_shared(const ampc_trainer *trainer, const NamedTensor *columns, Rows *rows) {
    int64_t most_rows = 0, batch = MAX(trainer->training->fixed_batch, 1);
    for (size_t i = 0; i < rows->column_count; i++) {
        const Declaration *declared = column_input(trainer, i);
        const Shape *shape = &columns[i].tensor.shape;
        rows->is_shared[i] =
            shape->rank == 0 || (declared->rank > 0 && declared->dims[0].size == shape->dims[0]);
        if (!rows->is_shared[i] && !is_label_column(trainer, i))
            most_rows = MAX(most_rows, shape->dims[0]);
    }
    for (size_t i = 0; most_rows <= batch && i < rows->column_count; i++)
        if (columns[i].tensor.shape.rank > 0 && columns[i].tensor.shape.dims[0] == batch)
            rows->is_shared[i] = false;
}

static void check_label_type(const ampc_trainer *trainer, DType given) {
    if (trainer->settings.loss == LOSS_NEXT_TOKEN && dtype_in(given, FLOATS))
        fail("next-token takes token ids as integers, not %s", dtype_name(given));
    if (trainer->settings.loss == LOSS_CROSS_ENTROPY && dtype_in(given, FLOATS))
        fail("cross-entropy takes class indices as integers, not %s; for one-hot rows, save their "
             "argmax",
             dtype_name(given));
}

static void check_input_type(DType given, DType expected) {
    bool are_floats = dtype_in(given, FLOATS) && dtype_in(expected, FLOATS);
    bool widens = expected == DTYPE_I64 && dtype_in(given, INTEGERS & ~ONLY(DTYPE_U64));
    if (given != expected && !are_floats && !widens)
        fail("expected %s, but got %s", dtype_name(expected), dtype_name(given));
}

static void check_input_shape(const Declaration *declared, const Shape *shape) {
    if (declared->rank >= 0 && declared->rank != shape->rank)
        fail("the model takes rank %d, counting the axis of rows, but it has shape %s",
             declared->rank, shape_text(shape).chars);
    for (int axis = 1; axis < declared->rank; axis++)
        if (declared->dims[axis].size >= 0 && declared->dims[axis].size != shape->dims[axis])
            fail("the model takes size %" PRId64 " on axis %d, but it has shape %s",
                 declared->dims[axis].size, axis, shape_text(shape).chars);
}

static void check_like(const ampc_trainer *trainer, Rows *rows, size_t column,
                       const Tensor *tensor) {
    const Tensor *first = &rows->shards.items[0].columns[column];
    bool is_shared = rows->is_shared[column];
    Shape shape = first->shape;
    if (!is_shared)
        shape.dims[0] = tensor->shape.dims[0];
    if (!shape_equal(&shape, &tensor->shape)) {
        bool is_length = !is_shared && shape.rank == tensor->shape.rank;
        if (!is_length || !(rows->is_ragged || takes_mask(trainer)))
            fail("its shape is %s, but %s in the first sample; rows must be alike to share a "
                 "batch%s",
                 shape_text(&tensor->shape).chars, shape_text(&first->shape).chars,
                 is_length ? ". To pad them, ampc needs a model that takes a mask of shape [batch, "
                             "length], such as attention_mask"
                           : "");
        rows->is_ragged = true;
    }
    for (int64_t i = 0; is_shared && i < tensor_count(first); i++)
        if (tensor_real(first, i) != tensor_real(tensor, i))
            fail("it %s, so it must be the same in every sample, but it differs from the first",
                 shape.rank ? "has no batch axis" : "is a scalar");
}

static void check_column(const ampc_trainer *trainer, Rows *rows, size_t column,
                         const Tensor *tensor) {
    if (tensor->kind != TENSOR_DENSE || !dtype_in(tensor->dtype, RUNNABLE))
        fail_as(STATUS_UNSUPPORTED, "training takes tensors of numbers alone");
    if (rows->is_made_up[column]) {
        if (tensor->shape.rank == 0)
            return;
    } else if (is_label_column(trainer, column)) {
        check_label_type(trainer, tensor->dtype);
        if (tensor->shape.rank == 0)
            fail("it is a scalar, not a label for each row");
    } else {
        check_input_type(tensor->dtype, rows->dtypes[column]);
        check_input_shape(column_input(trainer, column), &tensor->shape);
    }
    if (rows->shards.count > 0)
        check_like(trainer, rows, column, tensor);
}

static int64_t count_rows(const ampc_dataset *dataset, const Tensor *columns) {
    const Tensor *first = NULL;
    for (size_t i = 0; i < dataset->rows.column_count; i++) {
        if (dataset->rows.is_shared[i])
            continue;
        first = first ? first : &columns[i];
        if (columns[i].shape.dims[0] != first->shape.dims[0])
            fail("the rows differ in number: '%s' has %" PRId64 ", but '%s' has %" PRId64,
                 dataset->column_names[first - columns], first->shape.dims[0],
                 dataset->column_names[i], columns[i].shape.dims[0]);
    }
    if (!first)
        fail("no array has an axis of rows");
    return first->shape.dims[0];
}

// A tensor that lies in a file is left there, or copied if every batch needs all of it. So the file
// need not stay mapped.
static void hold_column(ampc_dataset *dataset, Shard *shard, size_t column,
                        const NamedTensor *array) {
    Tensor *tensor = &shard->columns[column];
    *tensor = array->tensor;
    if (array->file && dataset->rows.is_shared[column]) {
        tensor->data = arena_copy(dataset->arena, tensor->data, tensor_size(tensor), 1);
    } else if (array->file) {
        shard->stored[column] =
            stored_array_new(dataset->arena, array, dataset->stored_count++ < MOST_OPEN_FILES);
        tensor->data = NULL;
    }
}

static void add_shard(ampc_dataset *dataset, const ampc_trainer *trainer, const char *name,
                      Arrays arrays) {
    Subject whole;
    subject_open_text(&whole, name);
    Arena *arena = dataset->arena, *scratch = scratch_arena();
    Rows *rows = &dataset->rows;
    NamedTensor *columns = find_arrays(scratch, dataset, trainer, arrays);
    join_batches(trainer, columns, rows->column_count);
    if (rows->shards.count == 0)
        find_shared(trainer, columns, rows);
    Shard shard = {rows->count, 0, NEW_ARRAY(arena, Tensor, rows->column_count),
                   NEW_ARRAY(arena, const StoredArray *, rows->column_count)};
    for (size_t i = 0; i < rows->column_count; i++) {
        Subject subject;
        subject_open_named(&subject, "array", columns[i].name);
        check_column(trainer, rows, i, &columns[i].tensor);
        hold_column(dataset, &shard, i, &columns[i]);
        subject_close(&subject);
    }
    shard.count = count_rows(dataset, shard.columns);
    if (__builtin_add_overflow(rows->count, shard.count, &rows->count))
        fail("there are too many rows");
    PUSH(arena, rows->shards, shard);
    arena_free(scratch);
    subject_close(&whole);
}

static void check_row_count(const ampc_trainer *trainer, int64_t count, bool may_be_empty) {
    int64_t fixed = trainer->training->fixed_batch;
    if (count == 0 && !may_be_empty)
        fail("it has no rows");
    if (fixed && count % fixed != 0)
        fail("the model takes exactly %" PRId64 " rows at a time, which does not divide %" PRId64
             "; export it with a dynamic batch axis",
             fixed, count);
}

static ampc_dataset *finish(ampc_dataset *dataset, ampc_trainer *trainer, const Unread *unread) {
    Subject subject;
    subject_open_text(&subject, dataset->name);
    check_row_count(trainer, dataset->rows.count, false);
    for (size_t i = 0; i < dataset->rows.column_count; i++)
        if (dataset->rows.is_shared[i] && dataset->rows.shards.items[0].columns[i].shape.rank > 0)
            note_of_data(trainer, "%s: every batch gets the whole of '%s'", dataset->name,
                         dataset->column_names[i]);
    note_token_arrays(trainer, dataset);
    settle_mask(trainer, dataset);
    if (unread->names.count)
        note_of_data(trainer, "%s: %s", dataset->name, unread_text(dataset->arena, unread));
    const Extremes *extremes = scan_rows(trainer, dataset, trainer->options.progress);
    try_extreme_rows(trainer, dataset, extremes);
    settle_padding(trainer, dataset, extremes);
    subject_close(&subject);
    arena_move(dataset->arena, NULL);
    return dataset;
}

ampc_dataset *dataset_open(const char *path, ampc_trainer *trainer) {
    require_own_loss(trainer);
    Arena *scratch = scratch_arena();
    ampc_dataset *dataset = dataset_new(scratch_arena(), trainer, path);
    dataset->files = (Claims){dataset->arena};
    data_claim_inputs(&dataset->files, "is the input of training", path,
                      trainer->source->ir->graph);
    claims_add(&trainer->files, &dataset->files);
    Wanted wanted = wanted_for(scratch, dataset, trainer);
    Names beside;
    Samples samples = data_samples(scratch, path, &wanted, &beside);
    Unread unread = {0};
    unread_add(scratch, &unread, beside);
    for (const Sample *sample = samples.items; sample < samples.items + samples.count; sample++) {
        Arena *files = scratch_arena();
        Arrays arrays = data_read(dataset->arena, files, sample->path, &wanted);
        add_shard(dataset, trainer, sample->path, arrays);
        unread_add(scratch, &unread, arrays.unread);
        arena_free(files);
        budget_check();
    }
    return finish(dataset, trainer, &unread);
}

NamedTensors named_from_caller(Arena *arena, const ampc_tensor *tensors, size_t count) {
    NamedTensors arrays = {0};
    Map seen = {0};
    for (size_t i = 0; i < count; i++) {
        const char *name = tensors[i].name;
        if (!name)
            fail_as(STATUS_USAGE, "tensor %zu has no name", i);
        if (map_get(&seen, name))
            fail("'%s' is given twice", name);
        map_put(arena, &seen, name, (void *)name);
        Subject subject;
        subject_open_text(&subject, name);
        PUSH(arena, arrays, (NamedTensor){name, tensor_from_caller(arena, &tensors[i])});
        subject_close(&subject);
    }
    return arrays;
}

// One row of a sequence, or of an array with as many rows. Any other array holds for all rows.
static Tensor row_of_list(Tensor whole, int64_t row, int64_t count) {
    if (whole.kind == TENSOR_SEQUENCE) {
        Tensor item = ((const Tensor *)whole.data)[row];
        whole = (Tensor){TENSOR_DENSE, item.dtype, SHAPE(1), item.data};
        for (int axis = 0; axis < item.shape.rank; axis++)
            shape_push(&whole.shape, item.shape.dims[axis]);
    } else if (whole.kind == TENSOR_DENSE && whole.shape.rank > 0 && whole.shape.dims[0] == count) {
        whole.shape.dims[0] = 1;
        whole.data = element_at(&whole, row * tensor_count(&whole));
    }
    return whole;
}

// The number of rows that the sequences among the tensors list; negative if there are none.
static int64_t listed_rows(const Wanted *wanted, NamedTensors tensors) {
    const NamedTensor *first = NULL, *end = tensors.items + tensors.count;
    for (const NamedTensor *each = tensors.items; each < end && !first; each++)
        if (each->tensor.kind == TENSOR_SEQUENCE && map_get(&wanted->names, each->name))
            first = each;
    for (const NamedTensor *each = tensors.items; first && each < end; each++) {
        const Declaration *declared = map_get(&wanted->names, each->name);
        const Shape *shape = &each->tensor.shape;
        if (!declared || shape->rank == 0 || shape->dims[0] == first->tensor.shape.dims[0])
            continue;
        if (each->tensor.kind == TENSOR_SEQUENCE || declared->rank < 1 ||
            declared->dims[0].size != shape->dims[0])
            fail("the rows differ in number: '%s' has %" PRId64 ", but '%s' has %" PRId64,
                 first->name, first->tensor.shape.dims[0], each->name, shape->dims[0]);
    }
    return first ? first->tensor.shape.dims[0] : -1;
}

// Rows of different lengths come as sequences, and each is a shard.
static void add_callers_rows(ampc_dataset *dataset, const ampc_trainer *trainer, Arrays arrays) {
    Arena *scratch = scratch_arena();
    Wanted wanted = wanted_for(scratch, dataset, trainer);
    NamedTensors whole = arrays.tensors;
    int64_t count = listed_rows(&wanted, whole);
    if (count == 0)
        fail("%s has no rows", dataset->name);
    if (count < 0)
        add_shard(dataset, trainer, dataset->name, arrays);
    for (int64_t row = 0; row < count; row++) {
        arena_reset(scratch);
        arrays.tensors = (NamedTensors){0};
        for (size_t i = 0; i < whole.count; i++) {
            Tensor tensor = whole.items[i].tensor;
            bool is_other_list = tensor.kind == TENSOR_SEQUENCE && tensor.shape.dims[0] != count;
            PUSH(scratch, arrays.tensors,
                 (NamedTensor){whole.items[i].name,
                               is_other_list ? tensor : row_of_list(tensor, row, count)});
        }
        add_shard(dataset, trainer, arena_format(scratch, "%s, row %" PRId64, dataset->name, row),
                  arrays);
        budget_check();
    }
    arena_free(scratch);
}

ampc_dataset *dataset_from_caller(ampc_trainer *trainer, const ampc_tensor *tensors, size_t count) {
    require_own_loss(trainer);
    ampc_dataset *made = dataset_new(scratch_arena(), trainer, "the data");
    Arena *scratch = scratch_arena();
    Wanted wanted = wanted_for(scratch, made, trainer);
    Arrays arrays = data_select(scratch, named_from_caller(made->arena, tensors, count), &wanted);
    add_callers_rows(made, trainer, arrays);
    Unread unread = {0};
    unread_add(scratch, &unread, arrays.unread);
    return finish(made, trainer, &unread);
}

const ampc_dataset *batch_from_caller(Arena *arena, ampc_trainer *trainer,
                                      const ampc_tensor *tensors, size_t count) {
    ampc_dataset *batch = dataset_new(arena, trainer, "the batch");
    add_callers_rows(batch, trainer, (Arrays){named_from_caller(arena, tensors, count)});
    Subject subject;
    subject_open_text(&subject, batch->name);
    check_row_count(trainer, batch->rows.count, trainer->ranks.others > 0);
    settle_mask(trainer, batch);
    pad_callers_batch(trainer, batch, scan_rows(trainer, batch, (Progress){0}));
    subject_close(&subject);
    return batch;
}

void dataset_require_fit(const ampc_dataset *dataset, const ampc_trainer *trainer) {
    require_own_loss(trainer);
    const Rows *rows = &dataset->rows;
    bool fits = rows->column_count == trainer->training->step.data_count;
    for (size_t i = 0; fits && i < rows->column_count; i++)
        fits = (same(dataset->column_names[i], column_name(trainer, i)) ||
                (trainer->training->token_inputs && is_label_column(trainer, i))) &&
               (!rows->is_made_up[i] || trainer->training->token_inputs) &&
               rows->dtypes[i] == column_input(trainer, i)->value->type.dtype;
    if (!fits)
        fail_as(STATUS_USAGE, "%s was opened for a model with other inputs or labels",
                dataset->name);
    check_row_count(trainer, rows->count, false);
    require_batches(trainer, rows);
}
