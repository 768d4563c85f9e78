#include "train/tokens.h"

#include <inttypes.h>

#include "base/budget.h"

static size_t label_column(const ampc_trainer *trainer) {
    return trainer->training->step.data_count - 1;
}

static const Declaration *input_of(const ampc_trainer *trainer, size_t column) {
    return &trainer->training->step.model->graph->inputs.items[column];
}

// The labels' if there is none.
static size_t column_made_as(const ampc_trainer *trainer, Made made) {
    size_t column = 0;
    while (column < label_column(trainer) && trainer->training->token_inputs[column] != made)
        column++;
    return column;
}

// A tokenizer's mask tells the padding, even if the model takes none.
static const char *mask_name(const ampc_trainer *trainer) {
    size_t column = column_made_as(trainer, MADE_MASK);
    return column < label_column(trainer) ? input_of(trainer, column)->value->name
                                          : "attention_mask";
}

static bool chooses_labels(const ampc_trainer *trainer) {
    return trainer->training->token_inputs && !map_get(&trainer->settings.given, "target");
}

void want_token_arrays(Arena *arena, const ampc_trainer *trainer, Wanted *wanted) {
    if (!chooses_labels(trainer))
        return;
    const char *const names[] = {"labels", mask_name(trainer)};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!map_get(&wanted->names, names[i]))
            map_put(arena, &wanted->names, names[i],
                    (void *)input_of(trainer, label_column(trainer)));
}

const NamedTensor *token_array(Arena *arena, const ampc_trainer *trainer, const Map *arrays,
                               size_t column, bool *is_made_up) {
    static const int64_t ZERO = 0;
    const Made *made = trainer->training->token_inputs;
    bool is_label = column == label_column(trainer);
    if (is_label ? !chooses_labels(trainer) : !made || made[column] <= MADE_IDS)
        return NULL;
    if (is_label && map_get(arrays, "labels"))
        return map_get(arrays, "labels");
    if (is_label && column_made_as(trainer, MADE_IDS) == column)
        return NULL;
    *is_made_up = true;
    if (is_label && map_get(arrays, mask_name(trainer)))
        return map_get(arrays, mask_name(trainer));
    NamedTensor scalar = {input_of(trainer, column)->value->name,
                          {TENSOR_DENSE, DTYPE_I64, .data = (void *)&ZERO}};
    return arena_copy(arena, &scalar, 1, sizeof scalar);
}

static void supply_mask(ampc_dataset *dataset, size_t mask, size_t ids) {
    Rows *rows = &dataset->rows;
    int64_t most = 0;
    for (size_t i = 0; i < rows->shards.count; i++)
        most = MAX(most, tensor_count(&rows->shards.items[i].columns[ids]));
    void *ones = memset(arena_buffer(dataset->arena, (size_t)MAX(most, 1), 1), 1, (size_t)most);
    for (size_t i = 0; i < rows->shards.count; i++) {
        Tensor *columns = rows->shards.items[i].columns;
        columns[mask] = (Tensor){TENSOR_DENSE, DTYPE_U8, columns[ids].shape, ones};
    }
    rows->is_made_up[mask] = rows->is_shared[mask] = false;
}

// Such a model counts the mask's ones, and takes that many tokens from the start.
static void require_right_padding(const Shard *shard, size_t column, const char *name) {
    Arena *scratch = scratch_arena();
    const Tensor *mask = &shard->columns[column];
    int64_t length = shape_span(&mask->shape, 1, mask->shape.rank);
    for (int64_t row = 0; row < shard->count; row++, arena_reset(scratch)) {
        Tensor line = {TENSOR_DENSE, mask->dtype, SHAPE(length),
                       (void *)shard_elements(scratch, shard, column, row * length, length)};
        for (int64_t i = 1; i < length; i++)
            if (tensor_real(&line, i) > 0 && tensor_real(&line, i - 1) <= 0)
                fail("array '%s' has a token after padding in row %" PRId64 ", but the model's "
                     "GroupQueryAttention takes only rows that are padded on the right",
                     name, shard->first + row);
        budget_check();
    }
    arena_free(scratch);
}

void settle_mask(const ampc_trainer *trainer, ampc_dataset *dataset) {
    const Rows *rows = &dataset->rows;
    if (!trainer->training->token_inputs)
        return;
    size_t mask = column_made_as(trainer, MADE_MASK);
    if (mask == label_column(trainer))
        return;
    if (trainer->training->needs_right_padding && !rows->is_shared[mask])
        for (size_t i = 0; i < rows->shards.count; i++)
            require_right_padding(&rows->shards.items[i], mask, dataset->column_names[mask]);
    if (rows->is_ragged && rows->is_made_up[mask])
        supply_mask(dataset, mask, column_made_as(trainer, MADE_IDS));
}

static const char *labels_text(Arena *arena, const ampc_trainer *trainer,
                               const ampc_dataset *dataset) {
    size_t column = label_column(trainer);
    const char *name = dataset->column_names[column];
    if (!dataset->rows.is_made_up[column])
        return arena_format(arena, "the array '%s'", name);
    return arena_format(arena, "the tokens of '%s', %s",
                        dataset->column_names[column_made_as(trainer, MADE_IDS)],
                        dataset->rows.is_shared[column]
                            ? "all of them, as no mask tells the padding"
                            : arena_format(arena, "but for those where '%s' is 0", name));
}

// Whether the first rows' labels are the tokens that come next. The last before padding may differ.
static bool are_shifted(Arena *arena, const Shard *shard, size_t ids, size_t labels) {
    enum { MOST_ROWS = 4, FEWEST_TOKENS = 4 };
    Tensor first[] = {shard->columns[ids], shard->columns[labels]};
    if (first[0].shape.rank != 2 || !shape_equal(&first[0].shape, &first[1].shape))
        return false;
    int64_t length = first[0].shape.dims[1], count = MIN(shard->count, MOST_ROWS) * length;
    first[0].data = (void *)shard_elements(arena, shard, ids, 0, count);
    first[1].data = (void *)shard_elements(arena, shard, labels, 0, count);
    int64_t shifted = 0, others = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t label = tensor_int(&first[1], i);
        if ((i + 1) % length == 0 || label == IGNORED_LABEL ||
            tensor_int(&first[0], i) == tensor_int(&first[0], i + 1))
            continue;
        *(label == tensor_int(&first[0], i + 1) ? &shifted : &others) += 1;
    }
    return shifted >= FEWEST_TOKENS && others <= MOST_ROWS && shifted > 2 * others;
}

void note_token_arrays(ampc_trainer *trainer, const ampc_dataset *dataset) {
    Arena *scratch = scratch_arena();
    size_t labels = label_column(trainer);
    if (chooses_labels(trainer) && (dataset->rows.is_made_up[labels] ||
                                    !same(dataset->column_names[labels], trainer->settings.target)))
        note_of_data(trainer, "%s: the labels are %s; --target names others", dataset->name,
                     labels_text(scratch, trainer, dataset));
    size_t ids = trainer->training->token_inputs ? column_made_as(trainer, MADE_IDS) : labels;
    if (ids < labels && !dataset->rows.is_made_up[labels] &&
        are_shifted(scratch, dataset->rows.shards.items, ids, labels))
        note_of_data(trainer,
                     "%s: '%s' seems to be '%s' shifted by one already. --loss next-token shifts "
                     "the labels itself, so the model would learn the token after the next",
                     dataset->name, dataset->column_names[labels], dataset->column_names[ids]);
    Text names = text_new(scratch);
    for (size_t i = 0; i < labels; i++)
        if (dataset->rows.is_made_up[i])
            text_add(&names, "%s'%s'", names.length ? ", " : "", dataset->column_names[i]);
    if (names.length)
        note_of_data(trainer, "%s lacks %s, which ampc makes up as transformers does",
                     dataset->name, names.chars);
    arena_free(scratch);
}

// ---- A batch

typedef struct {
    int64_t rows, length;
    const Tensor *mask; // null if all are tokens
} Tokens;

static Tensor labels_from(Arena *arena, const Tensor *ids, const Tensor *mask) {
    if (mask && !shape_equal(&mask->shape, &ids->shape))
        fail("the mask has shape %s, but the token ids have shape %s",
             shape_text(&mask->shape).chars, shape_text(&ids->shape).chars);
    int64_t *labels = NEW_ARRAY(arena, int64_t, tensor_count(ids));
    for (int64_t i = 0; i < tensor_count(ids); i++)
        labels[i] = !mask || tensor_real(mask, i) > 0 ? tensor_int(ids, i) : IGNORED_LABEL;
    return (Tensor){TENSOR_DENSE, DTYPE_I64, ids->shape, labels};
}

static Shape made_shape(const Tokens *tokens, Made made, int rank) {
    if (made == MADE_MASK || made == MADE_POSITIONS)
        return rank == 1 ? SHAPE(tokens->length) : SHAPE(tokens->rows, tokens->length);
    int64_t count = made == MADE_LAST_POSITION ? tokens->rows : 1;
    return rank == 0 ? (Shape){0} : rank == 2 ? SHAPE(count, 1) : SHAPE(count);
}

static int64_t made_element(const Tokens *tokens, Made made, int64_t i) {
    if (made == MADE_MASK || made == MADE_POSITIONS)
        return made == MADE_MASK ? 1 : i % tokens->length;
    return tokens->length - (made == MADE_LAST_POSITION);
}

static Tensor made_input(Arena *arena, const Tokens *tokens, const Declaration *input, Made made) {
    Shape shape = made_shape(tokens, made, input->rank);
    int64_t *numbers = NEW_ARRAY(arena, int64_t, shape_count(&shape));
    for (int64_t i = 0; i < shape_count(&shape); i++)
        numbers[i] = made_element(tokens, made, i);
    return tensor_retyped(arena, &(Tensor){TENSOR_DENSE, DTYPE_I64, shape, numbers},
                          input->value->type.dtype);
}

void make_up_columns(Arena *arena, const ampc_trainer *trainer, const Rows *rows, Tensor *columns) {
    const Made *made = trainer->training->token_inputs;
    if (!made)
        return;
    size_t labels = label_column(trainer), mask = column_made_as(trainer, MADE_MASK);
    const Tensor *ids = &columns[column_made_as(trainer, MADE_IDS)];
    const Shape *shape = &ids->shape;
    if (shape->rank != 2 || shape->dims[1] == 0)
        fail("--loss next-token takes tokens of the shape [batch, tokens], not %s",
             shape_text(shape).chars);
    Tokens tokens = {shape->dims[0], shape->dims[1],
                     mask < labels && !rows->is_made_up[mask] ? &columns[mask] : NULL};
    if (rows->is_made_up[labels])
        columns[labels] =
            labels_from(arena, ids, rows->is_shared[labels] ? tokens.mask : &columns[labels]);
    for (size_t i = 0; i < labels; i++)
        if (rows->is_made_up[i])
            columns[i] = made_input(arena, &tokens, input_of(trainer, i), made[i]);
}
