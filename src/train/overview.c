// The part of a report that says what is trained, what is not, and why.
#include <inttypes.h>
#include <stdlib.h>

#include "passes/weights/modules.h"
#include "train/trainer.h"

static const char *const REASONS[] = {
    [FROZEN_BY_RULE] = "--freeze",
    [FROZEN_BY_CHECKPOINT] = "not in the checkpoint",
    [FROZEN_BASE] = "base of --lora",
    [FROZEN_QUANTIZED] = "quantised",
    [FROZEN_CONSTANT] = "Constant node",
    [FROZEN_NUMBER] = "single number",
    [FROZEN_MASK] = "mask or grid",
    [FROZEN_TABLE] = "fixed table",
    [FROZEN_STATISTIC] = "statistics of the data",
    [FROZEN_UNREACHED] = "no gradient",
};

// ---- Each weight

static json_t *put_weight(json_t *list, const Weight *weight) {
    json_t *entry = put_object(list, NULL);
    put_text(entry, "name", weight->name);
    json_t *shape = put_array(entry, "shape");
    for (int axis = 0; axis < weight->shape.rank; axis++)
        put_integer(shape, NULL, weight->shape.dims[axis]);
    put_text(entry, "path", weight->path);
    return entry;
}

// Returns the number of their elements.
static int64_t put_weights(json_t *report, const char *key, const Weights *weights) {
    json_t *list = put_array(report, key);
    int64_t elements = 0;
    for (size_t i = 0; i < weights->count; i++) {
        put_weight(list, &weights->items[i]);
        elements += shape_count(&weights->items[i].shape);
    }
    return elements;
}

// The totals are of the parameters alone.
static void put_frozen(json_t *report, const Training *training) {
    json_t *list = put_array(report, "frozen");
    int64_t count = 0, elements = 0;
    for (size_t i = 0; i < training->frozen.count; i++) {
        const FrozenWeight *frozen = &training->frozen.items[i];
        put_text(put_weight(list, &frozen->weight), "reason", REASONS[frozen->reason]);
        if (frozen->reason <= FROZEN_BASE) {
            count++;
            elements += shape_count(&frozen->weight.shape);
        }
    }
    put_integer(report, "frozen_weights", count);
    put_integer(report, "frozen_elements", elements);
}

// ---- The table by module

enum { MOST_ROWS = 12, DEEPEST = 8 };

typedef struct {
    const char *name;
    int64_t trained, frozen; // elements
    unsigned reasons;        // a bit for each
    // A row may stand for a run of layers. Its name then lacks their number, before `rest`.
    const char *rest;
    int64_t first, last;
} Row;
typedef VEC(Row *) Table;

// A weight of the outermost module stands for itself.
static const char *module_at_depth(Arena *arena, const char *path, int depth) {
    const char *module = is_path(path) ? path_parent(arena, path) : path, *end = module;
    for (int i = 0; is_path(path) && end && i < depth; i++)
        end = strchr(end + (i > 0), '.');
    return end && end != module ? arena_string(arena, module, (size_t)(end - module)) : module;
}

static Table rows_at_depth(Arena *arena, const Training *training, int depth) {
    Table table = {0};
    Map by_name = {0};
    for (size_t i = 0, trained = training->parameters.count; i < trained + training->frozen.count;
         i++) {
        FrozenWeight each = i < trained ? (FrozenWeight){training->parameters.items[i]}
                                        : training->frozen.items[i - trained];
        const char *name = module_at_depth(arena, each.weight.path, depth);
        Row *row = map_get(&by_name, name);
        if (!row) {
            map_put(arena, &by_name, name, row = NEW(arena, Row));
            row->name = name;
            PUSH(arena, table, row);
        }
        *(each.reason ? &row->frozen : &row->trained) += shape_count(&each.weight.shape);
        row->reasons |= 1U << each.reason;
    }
    return table;
}

static void split_at_number(Arena *arena, Row *row) {
    enum { MOST_DIGITS = 9 };
    row->rest = "";
    row->first = row->last = -1;
    for (const char *part = row->name, *end = NULL;; part = end + 1) {
        size_t digits = strspn(part, "0123456789");
        if (digits && digits <= MOST_DIGITS && (!part[digits] || part[digits] == '.')) {
            row->first = row->last = strtol(part, NULL, 10);
            row->rest = part + digits;
            row->name = arena_string(arena, row->name, (size_t)(part - row->name));
            return;
        }
        if (!(end = strchr(part, '.')))
            return;
    }
}

static int by_name_and_number(const void *a, const void *b) {
    const Row *first = *(Row *const *)a, *second = *(Row *const *)b;
    int order = strcmp(first->name, second->name);
    order = order ? order : (first->first > second->first) - (first->first < second->first);
    return order ? order : strcmp(first->rest, second->rest);
}

static void add_to_row(Row *sum, const Row *more) {
    sum->trained += more->trained;
    sum->frozen += more->frozen;
    sum->reasons |= more->reasons;
}

// Layers in a row that are treated alike share a line.
static Table join_layers(Arena *arena, Table table) {
    for (size_t i = 0; i < table.count; i++)
        split_at_number(arena, table.items[i]);
    if (table.count)
        qsort(table.items, table.count, sizeof *table.items, by_name_and_number);
    Table joined = {0};
    Map latest = {0};
    for (size_t i = 0; i < table.count; i++) {
        Row *row = table.items[i];
        const char *key = arena_format(arena, "%s#%s", row->name, row->rest);
        Row *run = map_get(&latest, key);
        if (run && run->last + 1 == row->first && run->reasons == row->reasons) {
            add_to_row(run, row);
            run->last++;
        } else {
            map_put(arena, &latest, key, row);
            PUSH(arena, joined, row);
        }
    }
    return joined;
}

// The finest that is short. If none is, the last row adds up all that are left.
static Table short_table(Arena *arena, const Training *training) {
    Table table = join_layers(arena, rows_at_depth(arena, training, 1));
    for (int depth = 2; depth <= DEEPEST && table.count <= MOST_ROWS; depth++) {
        Table finer = join_layers(arena, rows_at_depth(arena, training, depth));
        if (finer.count > MOST_ROWS)
            return table;
        table = finer;
    }
    if (table.count <= MOST_ROWS)
        return table;
    Row *others = table.items[MOST_ROWS - 1];
    for (size_t i = MOST_ROWS; i < table.count; i++)
        add_to_row(others, table.items[i]);
    *others = (Row){arena_format(arena, "%zu others", table.count - MOST_ROWS + 1),
                    others->trained,
                    others->frozen,
                    others->reasons,
                    "",
                    -1,
                    -1};
    table.count = MOST_ROWS;
    return table;
}

static void put_row(Arena *arena, json_t *entry, const Row *row) {
    Text name = text_new(arena), reasons = text_new(arena);
    text_add(&name, "%s", row->name);
    if (row->first >= 0)
        text_add(&name, "%" PRId64, row->first);
    if (row->last > row->first)
        text_add(&name, "-%" PRId64, row->last);
    text_add(&name, "%s", row->rest);
    for (size_t i = FROZEN_BY_RULE; i < COUNT_OF(REASONS); i++)
        if (row->reasons >> i & 1)
            text_add(&reasons, "%s%s", reasons.length ? ", " : "", REASONS[i]);
    put_text(entry, "name", name.chars);
    put_integer(entry, "trained_elements", row->trained);
    put_integer(entry, "frozen_elements", row->frozen);
    put_text(entry, "reason", reasons.chars);
}

// ---- Weights without a gradient

void watch_gradients(ampc_trainer *trainer) {
    GradientWatch *watch = &trainer->gradient_watch;
    for (size_t i = 0; i < trainer->parameters.weights.count; i++) {
        Tensor gradient = flat_tensor(&trainer->parameters, trainer->gradients, i);
        for (int64_t k = 0, count = tensor_count(&gradient);
             !watch->has_had_gradient[i] && k < count; k++)
            watch->has_had_gradient[i] = ((const float *)gradient.data)[k] != 0;
    }
    watch->updates++;
}

typedef VEC(const Weight *) WeightList;

static const char *listed(Arena *arena, WeightList weights) {
    enum { SHOWN = 4 };
    Text text = text_new(arena);
    for (size_t i = 0; i < MIN(weights.count, SHOWN); i++)
        text_add(&text, "%s'%s'", i ? ", " : "", weights.items[i]->path);
    if (weights.count > SHOWN)
        text_add(&text, " and %zu more", weights.count - SHOWN);
    return text.chars;
}

static void put_warnings(Arena *arena, json_t *warnings, const ampc_trainer *trainer,
                         const char *output) {
    enum { FEWEST_UPDATES = 5 }; // a layer that starts at zero holds back those before it
    const Training *training = trainer->training;
    const GradientWatch *watch = &trainer->gradient_watch;
    WeightList unreached = {0}, idle = {0};
    for (size_t i = 0; i < training->frozen.count; i++)
        if (training->frozen.items[i].reason == FROZEN_UNREACHED)
            PUSH(arena, unreached, &training->frozen.items[i].weight);
    for (size_t i = 0; watch->updates >= FEWEST_UPDATES && i < training->parameters.count; i++)
        if (!watch->has_had_gradient[i])
            PUSH(arena, idle, &training->parameters.items[i]);
    if (unreached.count)
        put_text(warnings, NULL,
                 arena_format(arena,
                              "no gradient of '%s' reaches %s, which will not be trained; --freeze "
                              "says that this is meant",
                              output, listed(arena, unreached)));
    if (idle.count)
        put_text(warnings, NULL,
                 arena_format(arena, "no gradient but zeros reached %s in %" PRId64 " steps",
                              listed(arena, idle), watch->updates));
}

void put_overview(json_t *report, const ampc_trainer *trainer) {
    const Training *training = trainer->training;
    const char *output = trainer->model->graph->outputs[training->loss_source].value->name;
    Arena *scratch = scratch_arena();
    put_text(report, "loss_output", output);
    put_warnings(scratch, put_array(report, "warnings"), trainer, output);
    json_t *modules = put_array(report, "modules");
    Table table = short_table(scratch, training);
    for (size_t i = 0; i < table.count; i++)
        put_row(scratch, put_object(modules, NULL), table.items[i]);
    put_frozen(report, training);
    put_integer(report, "trained_elements", put_weights(report, "trained", &training->parameters));
    put_weights(report, "statistics", &training->statistics);
    arena_free(scratch);
}
