#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "api/api.h"
#include "base/json.h"
#include "compile/tensors.h"
#include "ir/schema.h"
#include "train/settings.h"

enum { MAX_THREADS = 1024 };

ampc_status ampc_options_new(ampc_options **options, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(options);
    Arena *arena = scratch_arena();
    ampc_options *made = arena_copy(arena, entry.options, 1, sizeof *made);
    made->arena = arena;
    made->is_cancelled = NEW(arena, atomic_bool);
    *options = made;
    arena_move(arena, NULL);
    return succeeded(&entry);
}

void ampc_options_free(ampc_options *options) {
    if (options)
        arena_free(options->arena);
}

static int64_t parse_count(const char *text, int64_t largest) {
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < 1 || number > largest)
        fail_as(STATUS_USAGE, "'%s' is not a whole number from 1 to %" PRId64, text, largest);
    return number;
}

// JSON's numbers, unlike strtod's, are the same in every locale of the host.
static double parse_within(Arena *arena, const char *text, double least, double most,
                           const char *expected) {
    json_t *json = json_loads(arena_format(arena, "%s%s", *text == '.' ? "0" : "", text),
                              JSON_DECODE_ANY, NULL);
    double number = json_is_number(json) ? json_number_value(json) : NAN;
    json_decref(json);
    if (!(number >= least && number <= most))
        fail_as(STATUS_USAGE, "'%s' is not %s", text, expected);
    return number;
}

static double parse_positive(Arena *arena, const char *text, const char *expected) {
    return parse_within(arena, text, DBL_TRUE_MIN, DBL_MAX, expected);
}

static size_t parse_bytes(const char *text) {
    static const char UNITS[] = "KMG";
    char *end = NULL;
    int64_t number = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(UNITS, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - UNITS + 1) : 0;
    if (end[unit != NULL] || number < 1 || number > PTRDIFF_MAX / 2 >> shift)
        fail_as(STATUS_USAGE, "'%s' is not a number of bytes, such as 5000, 640K, 64M or 2G", text);
    return (size_t)number << shift;
}

static bool parse_switch(const char *text) {
    if (!same(text, "true") && !same(text, "false"))
        fail_as(STATUS_USAGE, "'%s' is neither true nor false", text);
    return same(text, "true");
}

// Returns false if the key is not about precision.
static bool set_precision(ampc_options *options, const char *key, const char *value) {
    Arena *arena = options->arena;
    Policy *policy = &options->policy;
    if (same(key, "dtype"))
        options_set_dtype(options, value);
    else if (same(key, "policy"))
        policy_set_types(arena, policy, value);
    else if (same(key, "allow"))
        policy_add_rules(arena, policy, CLASS_ALLOW, value);
    else if (same(key, "follow"))
        policy_add_rules(arena, policy, CLASS_FOLLOW, value);
    else if (same(key, "deny"))
        policy_add_rules(arena, policy, CLASS_DENY, value);
    else if (same(key, "half-inputs"))
        patterns_add(arena, &policy->half_inputs, value);
    else if (same(key, "half-outputs"))
        patterns_add(arena, &policy->half_outputs, value);
    else if (same(key, "block-op") || same(key, "block-node"))
        PUSH(arena, policy->rules, (Rule){CLASS_DENY, same(key, "block-node"), value, true});
    else if (same(key, "half-io"))
        policy->half_interface = parse_switch(value);
    else if (same(key, "keep-io"))
        PUSH(arena, policy->kept_in_fp32, value);
    else if (same(key, "plan"))
        options->plan_path = value;
    else
        return false;
    options->has_types |= same(key, "policy");
    return true;
}

// Returns false if the key is not about what ends a call early.
static bool set_limit(ampc_options *options, const char *key, const char *value) {
    if (same(key, "timeout"))
        options->allowance.seconds =
            parse_positive(options->arena, value, "a number of seconds above 0, such as 0.25");
    else if (same(key, "max-memory"))
        options->allowance.memory = parse_bytes(value);
    else if (same(key, "guard"))
        options->guard = parse_switch(value);
    else
        return false;
    options->has_guard |= same(key, "guard");
    return true;
}

static const char *after_spaces(const char *text) {
    return text + strspn(text, " ");
}

static const char *name_before(Arena *arena, const char *name, const char *equals) {
    size_t length = equals ? (size_t)(equals - name) : 0;
    while (length > 0 && name[length - 1] == ' ')
        length--;
    return arena_string(arena, name, length);
}

// Reads NAME=2x3, and returns what follows it; null if that is not there.
static const char *parse_shape(Arena *arena, const char *text, NamedShape *named) {
    const char *name = after_spaces(text), *equals = strchr(name, '='), *next = equals;
    named->name = name_before(arena, name, equals);
    while (next && (next == equals || *next == 'x') && named->shape.rank < MAX_RANK) {
        char *end = NULL;
        errno = 0;
        int64_t size = strtoll(next + 1, &end, 10);
        shape_push(&named->shape, size);
        next = errno || end == next + 1 || size < 0 ? NULL : after_spaces(end);
    }
    return *named->name ? next : NULL;
}

static void add_shapes(Arena *arena, MeasureOptions *options, const char *text) {
    for (const char *rest = text;; rest++) {
        NamedShape named = {0};
        rest = parse_shape(arena, rest, &named);
        if (!rest || (*rest && *rest != ','))
            fail_as(STATUS_USAGE, "'%s' is not a list of sizes, such as batch=4,image=4x3x224x224",
                    text);
        PUSH(arena, options->shapes, named);
        if (!*rest)
            return;
    }
}

// Reads 1e-2,present.*=5e-2. A name may hold '=', which a number cannot.
static void add_tolerances(Arena *arena, MeasureOptions *options, const char *text) {
    Patterns items = {0};
    patterns_add(arena, &items, text);
    for (size_t i = 0; i < items.count; i++) {
        const char *item = items.items[i], *equals = strrchr(item, '=');
        Tolerance tolerance = {
            equals ? name_before(arena, item, equals) : NULL,
            parse_positive(arena, equals ? after_spaces(equals + 1) : item, "a number above 0")};
        if (equals && !*tolerance.outputs)
            fail_as(STATUS_USAGE, "'%s' names no output; write it as logits=1e-2", item);
        PUSH(arena, options->tolerances, tolerance);
    }
}

// Returns false if the key is not about calibrating or checking.
static bool set_measure(Arena *arena, MeasureOptions *options, const char *key, const char *value) {
    if (same(key, "calibrate"))
        options->calibrate = value;
    else if (same(key, "input") || same(key, "data"))
        options->input = value;
    else if (same(key, "tolerance"))
        add_tolerances(arena, options, value);
    else if (same(key, "probe"))
        options->probe = parse_switch(value) ? PROBE_ALWAYS : PROBE_NEVER;
    else if (same(key, "no-probe"))
        options->probe = parse_switch(value) ? PROBE_NEVER : PROBE_IF_CHEAP;
    else if (same(key, "quick"))
        options->is_quick = parse_switch(value);
    else if (same(key, "shape"))
        add_shapes(arena, options, value);
    else
        return false;
    return true;
}

// Reads 1,2,3, also as Python prints a list.
static void add_ids(Arena *arena, IdList *ids, const char *text) {
    const char *list = *after_spaces(text) == '[' ? text : arena_format(arena, "[%s]", text);
    const json_t *items = json_own(scratch_arena(), json_pack("[o?]", json_loads(list, 0, NULL)));
    items = json_array_get(items, 0);
    for (size_t i = 0; i < MAX(json_array_size(items), 1); i++) {
        const json_t *id = json_array_get(items, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0)
            fail_as(STATUS_USAGE, "'%.60s%s' is not a list of token ids, such as 1,2,3", text,
                    strlen(text) > 60 ? "..." : "");
        PUSH(arena, *ids, json_integer_value(id));
    }
}

static void add_pairs(Arena *arena, GenerateOptions *options, const char *text) {
    Patterns items = {0};
    patterns_add(arena, &items, text);
    for (size_t i = 0; i < items.count; i++) {
        const char *item = items.items[i], *equals = strchr(item, '=');
        StateRule rule = {name_before(arena, item, equals), equals ? after_spaces(equals + 1) : ""};
        if (!*rule.input || !*rule.output)
            fail_as(STATUS_USAGE, "'%s' is not an input and an output, such as h0=hn", item);
        PUSH(arena, options->pairs, rule);
    }
}

// Returns false if the key is not about states and generating.
static bool set_generation(Arena *arena, GenerateOptions *options, const char *key,
                           const char *value) {
    static const char *const CACHES[] = {"auto", "fp32", "fp16", "bf16", NULL};
    static const DType CACHE_TYPES[] = {DTYPE_UNKNOWN, DTYPE_F32, DTYPE_F16, DTYPE_BF16};
    Sampling *sampling = &options->sampling;
    if (same(key, "ids"))
        options->ids = (IdList){0};
    sampling->has_temperature |= same(key, "temperature");
    if (same(key, "last-position"))
        options->last_position = parse_switch(value);
    else if (same(key, "state"))
        add_pairs(arena, options, value);
    else if (same(key, "cache"))
        options->cache_type = CACHE_TYPES[parse_choice(value, CACHES)];
    else if (same(key, "max-length"))
        options->max_length = parse_count(value, INT32_MAX);
    else if (same(key, "max-tokens"))
        options->max_tokens = parse_count(value, INT32_MAX);
    else if (same(key, "prefill-chunk"))
        options->prefill_chunk = parse_count(value, INT32_MAX);
    else if (same(key, "ids") || same(key, "stop"))
        add_ids(arena, same(key, "ids") ? &options->ids : &options->stops, value);
    else if (same(key, "temperature"))
        sampling->temperature = parse_within(arena, value, 0, DBL_MAX, "a number from 0 up");
    else if (same(key, "top-k"))
        sampling->top_k = parse_count(value, INT32_MAX);
    else if (same(key, "top-p"))
        sampling->top_p =
            parse_within(arena, value, DBL_TRUE_MIN, 1, "a number above 0 and at most 1");
    else if (same(key, "record"))
        options->record = value;
    else
        return false;
    return true;
}

static void set_option(ampc_options *options, const char *key, const char *value) {
    if (same(key, "target"))
        options->target = value;
    if (same(key, "seed")) // which is checked as training's
        options->generate.sampling.seed = strtoull(value, NULL, 10);
    if (set_limit(options, key, value) ||
        set_generation(options->arena, &options->generate, key, value) ||
        set_measure(options->arena, &options->measure, key, value) ||
        training_option_add(options, key, value))
        return;
    if (set_precision(options, key, value))
        options->has_policy = true;
    else if (same(key, "opset"))
        options->opset = parse_count(value, schema_newest_opset(""));
    else if (same(key, "external-data"))
        options->external_data = value;
    else if (same(key, "threads"))
        options->threads = (int)parse_count(value, MAX_THREADS);
    else if (same(key, "refuse-half"))
        options->refuses_half = parse_switch(value);
    else if (same(key, "keep-types"))
        options->keeps_types = parse_switch(value);
    else if (same(key, "strict"))
        options->strict = parse_switch(value);
    else if (same(key, "arithmetic"))
        options_set_arithmetic(options, value);
    else if (same(key, "advice"))
        options->wants_advice = parse_switch(value);
    else
        fail_as(STATUS_USAGE, "there is no such option");
}

ampc_status ampc_options_set(ampc_options *options, const char *key, const char *value,
                             ampc_error *error) {
    ENTER(NULL);
    REQUIRE(options);
    REQUIRE(key);
    REQUIRE(value);
    Subject subject;
    subject_open_text(&subject, key);
    ampc_options changed = *options; // so that a bad value changes nothing
    set_option(&changed, key, arena_format(options->arena, "%s", value));
    *options = changed;
    return succeeded(&entry);
}

void ampc_options_on_progress(ampc_options *options, ampc_progress_fn *callback, void *user) {
    if (options)
        options->progress = (Progress){callback, user};
}

void ampc_options_on_poll(ampc_options *options, ampc_poll_fn *callback, void *user) {
    if (options)
        options->poll = (Poll){callback, user};
}

void ampc_options_cancel(const ampc_options *options) {
    if (options)
        *options->is_cancelled = true;
}

void ampc_options_on_note(ampc_options *options, ampc_note_fn *callback, void *user) {
    if (options) {
        options->note = callback;
        options->note_user = user;
    }
}

static void add_sample(ampc_options *options, const ampc_tensor *inputs, size_t count) {
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    NamedTensors sample = {0};
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i].name)
            fail_as(STATUS_USAGE, "input %zu has no name", i);
        const char *name = arena_format(arena, "%s", inputs[i].name);
        Subject subject;
        subject_open_named(&subject, "input", name);
        Tensor tensor = tensor_from_caller(scratch, &inputs[i]);
        PUSH(arena, sample, (NamedTensor){name, *tensors_copy(arena, &tensor, 1)});
        subject_close(&subject);
    }
    PUSH(options->arena, options->measure.samples, sample);
    arena_move(arena, options->arena);
}

ampc_status ampc_options_add_sample(ampc_options *options, const ampc_tensor *inputs,
                                    size_t input_count, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(options);
    REQUIRE_LIST(inputs, input_count);
    add_sample(options, inputs, input_count);
    return succeeded(&entry);
}

void ampc_options_on_step(ampc_options *options, ampc_step_fn *callback, void *user) {
    if (options) {
        options->training.on_step = callback;
        options->training.step_user = user;
    }
}

ampc_status ampc_options_on_reduce(ampc_options *options, int rank, int ranks,
                                   ampc_reduce_fn *callback, void *user, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(options);
    if (rank < 0 || rank >= ranks)
        fail_as(STATUS_USAGE, "there is no rank %d among %d", rank, ranks);
    if (ranks > 1 && !callback)
        fail_as(STATUS_USAGE, "several ranks need a callback");
    options->training.rank = rank;
    options->training.other_ranks = ranks - 1;
    options->training.reduce = callback;
    options->training.reduce_user = user;
    return succeeded(&entry);
}
