// Finding the inputs and the labels among a user's arrays, and checking their shapes and types.
#include <inttypes.h>

#include "data/claim.h"
#include "train/dataset.h"

static const Declaration *column_input(const ampc_trainer *trainer, size_t column) {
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
    *dataset = (ampc_dataset){arena,
                              arena_format(arena, "%s", name),
                              {count, dtypes},
                              NEW_ARRAY(arena, const char *, count)};
    for (size_t i = 0; i < count; i++) {
        dtypes[i] = column_input(trainer, i)->value->type.dtype;
        dataset->column_names[i] = arena_format(arena, "%s", column_name(trainer, i));
    }
    return dataset;
}

static const NamedTensor *find_array(Arena *arena, const ampc_trainer *trainer, NamedTensors arrays,
                                     size_t column) {
    const char *name = column_name(trainer, column);
    Text names = text_new(arena);
    for (size_t i = 0; i < arrays.count; i++) {
        if (same(arrays.items[i].name, name))
            return &arrays.items[i];
        text_add(&names, "%s'%s'", i ? ", " : "", arrays.items[i].name);
    }
    const char *others = names.length ? names.chars : "none";
    if (is_label_column(trainer, column))
        fail(
            "the labels are missing: there is no array '%s' (it has %s); name theirs with --target",
            name, others);
    fail("the model's input '%s' is missing (it has %s)", name, others);
}

static void check_label_type(const ampc_trainer *trainer, DType given) {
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

static void check_like(const Tensor *first, const Tensor *tensor) {
    Shape rows = first->shape;
    rows.dims[0] = tensor->shape.dims[0];
    if (!shape_equal(&rows, &tensor->shape))
        fail("its shape is %s, but %s in the first sample; rows must be alike to share a batch",
             shape_text(&tensor->shape).chars, shape_text(&first->shape).chars);
    if (rows.rank == 0 && tensor_real(first, 0) != tensor_real(tensor, 0))
        fail("it is a scalar, which holds for all rows, but the first sample has another");
}

static void check_column(const ampc_trainer *trainer, const Rows *rows, size_t column,
                         const Tensor *tensor) {
    if (tensor->kind != TENSOR_DENSE || !dtype_in(tensor->dtype, RUNNABLE))
        fail_as(STATUS_UNSUPPORTED, "training takes tensors of numbers alone");
    if (is_label_column(trainer, column)) {
        check_label_type(trainer, tensor->dtype);
        if (tensor->shape.rank == 0)
            fail("it is a scalar, not a label for each row");
    } else {
        check_input_type(tensor->dtype, rows->dtypes[column]);
        check_input_shape(column_input(trainer, column), &tensor->shape);
    }
    if (rows->shards.count > 0)
        check_like(&rows->shards.items[0].columns[column], tensor);
}

static int64_t count_rows(const ampc_dataset *dataset, const Tensor *columns) {
    const Tensor *first = NULL;
    for (size_t i = 0; i < dataset->rows.column_count; i++) {
        if (columns[i].shape.rank == 0)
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

static void add_shard(ampc_dataset *dataset, const ampc_trainer *trainer, NamedTensors arrays) {
    Arena *arena = dataset->arena;
    Rows *rows = &dataset->rows;
    Shard shard = {rows->count, 0, NEW_ARRAY(arena, Tensor, rows->column_count),
                   NEW_ARRAY(arena, const InputFile *, rows->column_count)};
    for (size_t i = 0; i < rows->column_count; i++) {
        const NamedTensor *array = find_array(arena, trainer, arrays, i);
        Subject subject;
        subject_open_named(&subject, "array", array->name);
        check_column(trainer, rows, i, &array->tensor);
        subject_close(&subject);
        shard.columns[i] = array->tensor;
        shard.files[i] = array->file;
    }
    shard.count = count_rows(dataset, shard.columns);
    if (__builtin_add_overflow(rows->count, shard.count, &rows->count))
        fail("there are too many rows");
    PUSH(arena, rows->shards, shard);
}

static void note_unused(const ampc_dataset *dataset, const ampc_trainer *trainer,
                        NamedTensors arrays) {
    for (size_t i = 0; i < arrays.count; i++) {
        bool is_used = false;
        for (size_t column = 0; column < dataset->rows.column_count; column++)
            is_used |= same(arrays.items[i].name, dataset->column_names[column]);
        if (!is_used)
            trainer_note(trainer, "%s: the array '%s' is not used", dataset->name,
                         arrays.items[i].name);
    }
}

static void check_row_count(const ampc_trainer *trainer, int64_t count, bool may_be_empty) {
    int64_t fixed = trainer->training->fixed_batch;
    if (count == 0 && !may_be_empty)
        fail("it has no rows");
    if (fixed && count % fixed != 0)
        fail("the model takes exactly %" PRId64 " rows at a time, which does not divide %" PRId64
             "; export it with a free batch size",
             fixed, count);
}

static ampc_dataset *finish(ampc_dataset *dataset, ampc_trainer *trainer) {
    Subject subject;
    subject_open_text(&subject, dataset->name);
    check_row_count(trainer, dataset->rows.count, false);
    try_extreme_rows(trainer, dataset, scan_rows(trainer, dataset, trainer->options.progress));
    subject_close(&subject);
    arena_move(dataset->arena, NULL);
    return dataset;
}

// A folder's .npy files are samples of their own only if one array is all that training takes.
static Samples find_samples(const ampc_dataset *dataset, const Graph *graph) {
    Samples samples = data_samples(dataset->arena, dataset->name, graph);
    const char *const *names = dataset->column_names;
    size_t count = dataset->rows.column_count;
    if (count > 1 && !same(names[0], names[count - 1]) &&
        path_has_suffix(samples.items[0].path, ".npy")) {
        samples.items[0].path = dataset->name;
        samples.count = 1;
    }
    return samples;
}

ampc_dataset *dataset_open(const char *path, ampc_trainer *trainer) {
    ampc_dataset *dataset = dataset_new(scratch_arena(), trainer, path);
    const Graph *graph = trainer->source->ir->graph;
    dataset->files = (Claims){dataset->arena};
    data_claim_inputs(&dataset->files, "is the input of training", path, graph);
    claims_add(&trainer->files, &dataset->files);
    Samples samples = find_samples(dataset, graph);
    for (size_t i = 0; i < samples.count; i++) {
        NamedTensors arrays = data_read(dataset->arena, samples.items[i].path, graph);
        Subject subject;
        subject_open_text(&subject, samples.items[i].path);
        add_shard(dataset, trainer, arrays);
        subject_close(&subject);
        if (i == 0)
            note_unused(dataset, trainer, arrays);
    }
    return finish(dataset, trainer);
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

ampc_dataset *dataset_from_caller(ampc_trainer *trainer, const ampc_tensor *tensors, size_t count) {
    ampc_dataset *made = dataset_new(scratch_arena(), trainer, "the data");
    NamedTensors arrays = named_from_caller(made->arena, tensors, count);
    Subject subject;
    subject_open_text(&subject, made->name);
    add_shard(made, trainer, arrays);
    subject_close(&subject);
    note_unused(made, trainer, arrays);
    return finish(made, trainer);
}

const ampc_dataset *batch_from_caller(Arena *arena, const ampc_trainer *trainer,
                                      const ampc_tensor *tensors, size_t count) {
    ampc_dataset *batch = dataset_new(arena, trainer, "the batch");
    Subject subject;
    subject_open_text(&subject, batch->name);
    add_shard(batch, trainer, named_from_caller(arena, tensors, count));
    check_row_count(trainer, batch->rows.count, trainer->ranks.others > 0);
    scan_rows(trainer, batch, (Progress){0});
    subject_close(&subject);
    return batch;
}

void dataset_require_fit(const ampc_dataset *dataset, const ampc_trainer *trainer) {
    const Rows *rows = &dataset->rows;
    bool fits = rows->column_count == trainer->training->step.data_count;
    for (size_t i = 0; fits && i < rows->column_count; i++)
        fits = same(dataset->column_names[i], column_name(trainer, i)) &&
               rows->dtypes[i] == column_input(trainer, i)->value->type.dtype;
    if (!fits)
        fail_as(STATUS_USAGE, "%s was opened for a model with other inputs or labels",
                dataset->name);
    check_row_count(trainer, rows->count, false);
}
