// Checkpoints. docs/training.md describes the format.
#include <inttypes.h>
#include <math.h>

#include "runtime/optim/fingerprint.h"
#include "runtime/optim/vectors.h"
#include "train/safetensors.h"
#include "train/trainer.h"

#define FORMAT "ampc-checkpoint"
#define VERSION "2"
#define FIRST_VERSION "1"
#define BEGUN_KEY "begun_in_version"
#define BEST_PREFIX "best/"
#define HISTORY_NAME "history/loss_and_scale"

static const char *moment_prefix(Arena *arena, const Optimizer *optimizer, size_t i) {
    return arena_format(arena, "optimizer/%s/", optimizer_moment_name(optimizer, i));
}

const char *model_hash(Arena *arena, ampc_trainer *trainer) {
    if (!trainer->model_fingerprint)
        trainer->model_fingerprint = fingerprint_model(trainer->source->ir);
    return arena_format(arena, "%016" PRIx64, trainer->model_fingerprint);
}

json_t *place_json(Arena *arena, const ampc_trainer *trainer) {
    const Place *place = &trainer->place;
    const Scaler *scaler = &trainer->scaler.scaler;
    json_t *state = json_own(arena, json_object());
    put_integer(state, "step", place->steps);
    put_integer(state, "updates", trainer->optimizer.updates);
    put_integer(state, "epoch", place->epoch);
    put_integer(state, "row", place->row);
    put_integer(state, "rows", place->rows);
    put_integer(state, "seed", place->seed);
    put_integer(state, "grouped_rows", place->grouped_rows);
    put_json(state, "never_groups", json_boolean(place->never_groups));
    put_real(state, "loss", place->loss);
    put_real(state, "scale", scaler->scale);
    put_integer(state, "good_steps", scaler->good_steps);
    put_integer(state, "stuck_steps", scaler->stuck_steps);
    put_json(state, "overflowed", json_boolean(scaler->overflowed));
    return state;
}

static void put_best(Arena *arena, Safetensors *contents, const ampc_trainer *trainer) {
    const Best *best = &trainer->best;
    size_t before = contents->tensors.count;
    flat_list(arena, &trainer->parameters, best->parameters, BEST_PREFIX, &contents->tensors);
    flat_list(arena, &trainer->statistics, best->statistics, BEST_PREFIX, &contents->tensors);
    json_t *about = json_own(arena, json_object());
    put_integer(about, "step", best->step);
    put_integer(about, "tensors", (int64_t)(contents->tensors.count - before));
    put_real(about, "validation_loss", best->scores.loss);
    put_real(about, "validation_accuracy", best->scores.accuracy);
    put_text(contents->metadata, "best", json_line(arena, about, 0));
}

void checkpoint_write(ampc_trainer *trainer, const char *path) {
    Arena *arena = scratch_arena();
    claim_output(&trainer->files, ROLE_CHECKPOINT, "the checkpoint", path);
    Safetensors contents = {.metadata = json_own(arena, json_object())};
    put_text(contents.metadata, "format", FORMAT);
    put_text(contents.metadata, "version", VERSION);
    if (trainer->request.is_first_release)
        put_text(contents.metadata, BEGUN_KEY, FIRST_VERSION);
    put_text(contents.metadata, "model", model_hash(arena, trainer));
    put_text(contents.metadata, "state", json_line(arena, place_json(arena, trainer), 0));
    put_text(contents.metadata, "settings", json_line(arena, trainer->settings_json, 0));
    flat_list(arena, &trainer->parameters, trainer->parameters.values, "", &contents.tensors);
    flat_list(arena, &trainer->statistics, trainer->statistics.values, "", &contents.tensors);
    for (size_t i = 0; i < trainer->optimizer.moment_count; i++)
        flat_list(arena, &trainer->parameters, trainer->optimizer.moments[i],
                  moment_prefix(arena, &trainer->optimizer, i), &contents.tensors);
    if (trainer->best.step)
        put_best(arena, &contents, trainer);
    if (trainer->history.points.count) {
        PUSH(arena, contents.tensors,
             (NamedTensor){HISTORY_NAME, history_points(arena, &trainer->history)});
        put_text(contents.metadata, "history",
                 json_line(arena, history_events(arena, &trainer->history), JSON_COMPACT));
    }
    OutputFile *file = output_file_open(arena, path);
    safetensors_write(file, &contents);
    output_file_commit_durably(file);
    arena_free(arena);
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static json_t *object_of(Arena *arena, const json_t *metadata, const char *key) {
    json_t *object = json_loads(text_of(metadata, key), JSON_REJECT_DUPLICATES, NULL);
    if (object)
        json_own(arena, object);
    if (!json_is_object(object))
        fail("its \"%s\" is missing or damaged", key);
    return object;
}

static int64_t count_of(const json_t *state, const char *key, int64_t largest) {
    const json_t *number = json_object_get(state, key);
    if (!json_is_integer(number) || json_integer_value(number) < 0 ||
        json_integer_value(number) > largest)
        fail("its \"%s\" is missing or out of range", key);
    return json_integer_value(number);
}

// A scale of the flags' own, and their bounds, win over the checkpoint's.
static void read_scaler(Scaler *scaler, const json_t *state, int64_t steps, bool was_dynamic) {
    double scale = json_number_value(json_object_get(state, "scale"));
    if (!(scale > 0))
        fail("its \"scale\" is missing or out of range");
    if (was_dynamic)
        scaler->scale = (float)fmin(fmax(scale, scaler->rule.lowest), scaler->rule.maximum);
    scaler->good_steps = count_of(state, "good_steps", steps);
    scaler->stuck_steps = count_of(state, "stuck_steps", steps);
    scaler->overflowed = json_is_true(json_object_get(state, "overflowed"));
}

static void read_place(ampc_trainer *trainer, const json_t *state, bool is_first_version) {
    Place *place = &trainer->place;
    place->steps = count_of(state, "step", INT64_MAX / 2);
    trainer->optimizer.updates = count_of(state, "updates", place->steps);
    place->epoch = count_of(state, "epoch", place->steps);
    place->rows = count_of(state, "rows", INT64_MAX);
    place->row = count_of(state, "row", MAX(place->rows - 1, 0));
    if (place->row % MAX(trainer->training->fixed_batch, 1) != 0)
        fail("its \"row\" is not at the start of a batch");
    if (!map_get(&trainer->settings.given, "seed"))
        place->seed = count_of(state, "seed", INT64_MAX);
    place->grouped_rows = is_first_version ? 0 : count_of(state, "grouped_rows", INT64_MAX);
    place->never_groups = is_first_version || json_is_true(json_object_get(state, "never_groups"));
    place->loss = real_or_nan(json_object_get(state, "loss"));
}

static void read_vector(const FlatWeights *flat, float *vector, NamedTensors tensors,
                        const char *prefix) {
    flat_fill(flat, vector, tensors, prefix, ONLY(DTYPE_F32));
    for (size_t i = 0; i < flat->weights.count; i++) {
        Tensor tensor = flat_tensor(flat, vector, i);
        if (tensor_finiteness(&tensor) == HAS_NAN)
            fail("'%s%s' holds NaN", prefix, flat->weights.items[i].name);
    }
}

// How many of its tensors are the best weights and the history.
static size_t count_extras(Arena *arena, const Safetensors *contents) {
    const json_t *metadata = contents->metadata;
    size_t count = json_object_get(metadata, "history") && contents->tensors.count > 0;
    if (json_object_get(metadata, "best"))
        count += (size_t)count_of(object_of(arena, metadata, "best"), "tensors",
                                  (int64_t)(contents->tensors.count - count));
    return count;
}

static void read_tensors(Arena *arena, ampc_trainer *trainer, const Safetensors *contents) {
    NamedTensors tensors = contents->tensors;
    size_t count = tensors.count - count_extras(arena, contents);
    const FlatWeights *flat = &trainer->parameters;
    const Optimizer *optimizer = &trainer->optimizer;
    size_t expected =
        flat->weights.count * (1 + optimizer->moment_count) + trainer->statistics.weights.count;
    if (count != expected)
        fail("it holds %zu tensors, and this run has %zu: give the --freeze, --train, --lora, "
             "--new-head, --optimizer and --momentum that it was written with",
             count, expected);
    read_vector(flat, flat->values, tensors, "");
    read_vector(&trainer->statistics, trainer->statistics.values, tensors, "");
    for (size_t i = 0; i < optimizer->moment_count; i++)
        read_vector(flat, optimizer->moments[i], tensors, moment_prefix(arena, optimizer, i));
}

static void read_best(Arena *arena, ampc_trainer *trainer, const Safetensors *contents) {
    Best *best = &trainer->best;
    if (!trainer->settings.keeps_best || !json_object_get(contents->metadata, "best"))
        return;
    const json_t *about = object_of(arena, contents->metadata, "best");
    best->step = count_of(about, "step", trainer->place.steps);
    best->scores = (Scores){real_or_nan(json_object_get(about, "validation_loss")),
                            real_or_nan(json_object_get(about, "validation_accuracy"))};
    read_vector(&trainer->parameters, best->parameters, contents->tensors, BEST_PREFIX);
    read_vector(&trainer->statistics, best->statistics, contents->tensors, BEST_PREFIX);
}

static void read_history(Arena *arena, ampc_trainer *trainer, const Safetensors *contents) {
    if (!json_object_get(contents->metadata, "history"))
        return;
    Map by_name = tensors_by_name(arena, contents->tensors);
    trainer->history =
        history_read(trainer->arena, map_get(&by_name, HISTORY_NAME),
                     object_of(arena, contents->metadata, "history"), trainer->place.steps);
}

// Running for longer is what resuming is for, and the seed is part of the state.
static json_t *without_length(Arena *arena, json_t *settings) {
    json_t *copy = json_own(arena, json_copy(settings));
    json_object_del(copy, "steps");
    json_object_del(copy, "epochs");
    json_object_del(copy, "seed");
    return copy;
}

struct Checkpoint {
    const char *path;
    Safetensors contents;
};

const Checkpoint *checkpoint_open(Arena *arena, ampc_trainer *trainer, const char *path) {
    Subject subject;
    subject_open_text(&subject, path);
    Safetensors contents = safetensors_read(arena, input_file_open(arena, path)->bytes);
    if (!same(text_of(contents.metadata, "format"), FORMAT))
        fail("it is a safetensors file, but not a checkpoint of ampc's");
    const char *version = text_of(contents.metadata, "version");
    if (!same(version, VERSION) && !same(version, FIRST_VERSION))
        fail_as(STATUS_UNSUPPORTED,
                "the checkpoint has version '%s', and this ampc reads %s and %s", version,
                FIRST_VERSION, VERSION);
    if (!same(text_of(contents.metadata, "model"), model_hash(arena, trainer)))
        fail("it is the checkpoint of another model than %s: their nodes or first weights differ",
             trainer->source->path);
    subject_close(&subject);
    return arena_copy(arena, &(Checkpoint){path, contents}, 1, sizeof(Checkpoint));
}

static bool has_weight_rules(Arena *arena, const json_t *settings, const WeightRules *rules) {
    const json_t *recorded = json_object_get(settings, "rules");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        const char *text = json_string_value(json_array_get(recorded, i));
        if (!text || !(glob_matches("--freeze *", text) || glob_matches("--train *", text)))
            continue;
        if (count == rules->count ||
            !same(text, utf8_text(arena, weight_rule_text(arena, &rules->items[count++]))))
            return false;
    }
    return count == rules->count;
}

// The same flags chose other weights in the first release. Other flags are taken by today's rules,
// and must then come to the weights that the checkpoint has.
void checkpoint_pin_weights(Arena *arena, const Checkpoint *checkpoint, TrainingRequest *request) {
    const Safetensors *contents = &checkpoint->contents;
    request->is_first_release = same(text_of(contents->metadata, "version"), FIRST_VERSION) ||
                                same(text_of(contents->metadata, BEGUN_KEY), FIRST_VERSION);
    if (!request->is_first_release || request->head.classes || request->adapters.rank)
        return;
    Subject subject;
    subject_open_text(&subject, checkpoint->path);
    if (has_weight_rules(arena, object_of(arena, contents->metadata, "settings"),
                         &request->weight_rules)) {
        Map *names = NEW(arena, Map);
        *names = tensors_by_name(arena, contents->tensors);
        request->pinned_weights = names;
    }
    subject_close(&subject);
}

void checkpoint_read(ampc_trainer *trainer, const Checkpoint *checkpoint) {
    Arena *arena = scratch_arena();
    Subject subject;
    subject_open_text(&subject, checkpoint->path);
    Safetensors contents = checkpoint->contents;
    const char *version = text_of(contents.metadata, "version");
    json_t *settings = object_of(arena, contents.metadata, "settings");
    if (!same(text_of(settings, "optimizer"), text_of(trainer->settings_json, "optimizer")))
        fail("it was written with --optimizer %s", text_of(settings, "optimizer"));
    read_tensors(arena, trainer, &contents);
    const json_t *state = object_of(arena, contents.metadata, "state");
    read_place(trainer, state, same(version, FIRST_VERSION));
    read_scaler(&trainer->scaler.scaler, state, trainer->place.steps,
                same(text_of(settings, "loss-scale"), "dynamic"));
    read_best(arena, trainer, &contents);
    read_history(arena, trainer, &contents);
    subject_close(&subject);

    settings_add_defaults(arena, settings);
    const char *changes = settings_difference(arena, without_length(arena, trainer->settings_json),
                                              "now", without_length(arena, settings), "before");
    trainer_note(trainer, "resuming after step %" PRId64 "%s%s", trainer->place.steps,
                 changes ? "; " : "", changes ? changes : "");
    arena_free(arena);
}
