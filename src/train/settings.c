#include "train/settings.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

// In the order of their enums.
static const char *const LOSSES[] = {"mse",        "cross-entropy", "bce", "model",
                                     "next-token", "custom",        NULL};
static const char *const OPTIMIZERS[] = {"sgd", "adam", "adamw", NULL};
static const char *const SCHEDULES[] = {"constant", "cosine", NULL};
static const char *const REDUCE_DTYPES[] = {"fp32", "fp16", "bf16", NULL};
static const char *const POOLINGS[] = {"auto", "mean", "first", "none", NULL};
static const char *const SWITCH_WORDS[] = {"false", "true", NULL};

typedef enum { IS_REAL, IS_WHOLE, IS_CHOICE, IS_SWITCH, IS_TEXT } Kind;

typedef struct {
    const char *key;
    size_t offset;
    Kind kind;
    double low, high;
    const char *const *choices;
    bool is_incidental; // it does not change what is computed
} Field;

// Scales and their inverses are normal fp32 numbers.
#define SCALES IS_REAL, 1e-37, 1e37
#define COUNTS_FROM(low) IS_WHOLE, low, 1e15
#define AT(field) offsetof(Settings, field)

static const Field FIELDS[] = {
    {"loss", AT(loss), IS_CHOICE, .choices = LOSSES},
    {"target", AT(target), IS_TEXT},
    {"loss-on", AT(loss_on), IS_TEXT},
    {"label-smoothing", AT(label_smoothing), IS_REAL, 0, 1},
    {"new-head", AT(classes), IS_WHOLE, 1, 1e7},
    {"pool", AT(pooling), IS_CHOICE, .choices = POOLINGS},
    {"lora", AT(adapters.rank), IS_WHOLE, 1, 4096},
    {"lora-alpha", AT(adapters.alpha), IS_REAL, 1e-6, 1e6},
    {"no-tie", AT(keeps_apart), IS_SWITCH},
    {"no-untie", AT(keeps_merged), IS_SWITCH},
    {"optimizer", AT(optimizer), IS_CHOICE, .choices = OPTIMIZERS},
    {"lr", AT(rate), IS_REAL, 0, 1e30},
    {"momentum", AT(update.momentum), IS_REAL, 0, 1},
    {"weight-decay", AT(update.weight_decay), IS_REAL, 0, 1e30},
    {"beta1", AT(update.beta1), IS_REAL, 0, 0.9999999},
    {"beta2", AT(update.beta2), IS_REAL, 0, 0.9999999},
    {"epsilon", AT(update.epsilon), IS_REAL, 1e-17, 1e30},
    {"clip-norm", AT(update.clip_norm), IS_REAL, 1e-30, 1e30},
    {"accumulate", AT(accumulate), IS_WHOLE, 1, 1e6},
    {"warmup", AT(warmup), COUNTS_FROM(0)},
    {"schedule", AT(schedule), IS_CHOICE, .choices = SCHEDULES},
    {"steps", AT(steps), COUNTS_FROM(1)},
    {"epochs", AT(epochs), IS_WHOLE, 1, 1e9},
    {"batch-size", AT(batch_size), IS_WHOLE, 1, 1e12},
    {"no-shuffle", AT(in_order), IS_SWITCH},
    {"no-group-by-length", AT(is_ungrouped), IS_SWITCH},
    {"seed", AT(seed), IS_WHOLE, 0, 0x1p63},
    {"loss-scale", AT(loss_scale), IS_TEXT},
    {"initial-scale", AT(scale.initial), SCALES},
    {"scale-factor", AT(scale.factor), IS_REAL, 1.000001, 1e30},
    {"scale-period", AT(scale.period), COUNTS_FROM(1)},
    {"min-scale", AT(scale.minimum), SCALES},
    {"max-scale", AT(scale.maximum), SCALES},
    {"reduce-dtype", AT(reduce_dtype), IS_CHOICE, .choices = REDUCE_DTYPES},
    {"keep-best", AT(keeps_best), IS_SWITCH},
    {"recompute", AT(recomputes), IS_SWITCH, .is_incidental = true},
    {"log", AT(log), IS_TEXT, .is_incidental = true},
    {"profile", AT(profiles), IS_SWITCH, .is_incidental = true},
    {"save-adapters", AT(adapters_path), IS_TEXT, .is_incidental = true},
    {"checkpoint", AT(checkpoint), IS_TEXT, .is_incidental = true},
    {"checkpoint-every", AT(checkpoint_every), COUNTS_FROM(1), .is_incidental = true},
    {"resume", AT(resume), IS_TEXT, .is_incidental = true},
};

static Settings default_settings(void) {
    return (Settings){.loss = -1,
                      .target = "target",
                      .optimizer = OPTIMIZER_ADAMW,
                      .rate = 1e-3,
                      .update = {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8},
                      .scale = DEFAULT_SCALE_RULE,
                      .accumulate = 1,
                      .checkpoint_every = 1000};
}

// NaN for anything but a number. The host program's locale may have another decimal point.
static double number_in(const char *text) {
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    if (!plain)
        fail_no_memory();
    locale_t outer = uselocale(plain);
    char *end = NULL;
    double number = strtod(text, &end);
    uselocale(outer);
    freelocale(plain);
    return end == text || *end ? NAN : number;
}

static double read_real(const char *text, const Field *field) {
    double number = number_in(text);
    if (!(number >= field->low && number <= field->high))
        fail_as(STATUS_USAGE, "'%s' is not a number from %.7g to %.7g", text, field->low,
                field->high);
    return number;
}

static int64_t read_whole(const char *text, const Field *field) {
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || (double)number < field->low || (double)number > field->high)
        fail_as(STATUS_USAGE, "'%s' is not a whole number from %g to %g", text, field->low,
                field->high);
    return number;
}

// 0 for a dynamic one.
static double fixed_scale(const char *text) {
    static const Field RANGE = {NULL, 0, SCALES};
    if (same(text, "dynamic") || same(text, "none"))
        return same(text, "none");
    if (isnan(number_in(text)))
        fail_as(STATUS_USAGE, "'%s' is not dynamic, none or a number", text);
    return read_real(text, &RANGE);
}

static void set_field(Arena *arena, Settings *settings, const Field *field, const char *value) {
    void *place = (char *)settings + field->offset;
    if (field->kind == IS_REAL)
        *(double *)place = read_real(value, field);
    else if (field->kind == IS_WHOLE)
        *(int64_t *)place = read_whole(value, field);
    else if (field->kind == IS_CHOICE)
        *(int *)place = parse_choice(value, field->choices);
    else if (field->kind == IS_SWITCH)
        *(bool *)place = parse_choice(value, SWITCH_WORDS);
    else if (*value)
        *(const char **)place = arena_format(arena, "%s", value);
    else
        fail_as(STATUS_USAGE, "it is empty");
    if (place == &settings->loss_scale)
        fixed_scale(value);
    map_put(arena, &settings->given, field->key, place);
}

static bool set(Arena *arena, Settings *settings, const char *key, const char *value) {
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++)
        if (same(key, field->key)) {
            set_field(arena, settings, field, value);
            return true;
        }
    if (same(key, "policy")) { // whose default for parameters is not training's
        Policy policy = {.half_parameters = settings->asks_half_parameters};
        policy_set_types(arena, &policy, value);
        settings->asks_half_parameters = policy.half_parameters;
        return true;
    }
    if (same(key, "no-decay") || same(key, "lora-on")) {
        patterns_add(arena,
                     same(key, "no-decay") ? &settings->undecayed : &settings->adapters.targets,
                     value);
        return true;
    }
    if (!same(key, "freeze") && !same(key, "train"))
        return false;
    Patterns patterns = {0};
    patterns_add(arena, &patterns, value);
    for (size_t i = 0; i < patterns.count; i++)
        PUSH(arena, settings->weight_rules, (WeightRule){same(key, "train"), patterns.items[i]});
    return true;
}

bool training_option_add(ampc_options *options, const char *key, const char *value) {
    Settings trial = default_settings();
    if (!set(scratch_arena(), &trial, key, value))
        return false;
    PUSH(options->arena, options->training.given,
         (GivenOption){arena_format(options->arena, "%s", key), value});
    return !same(key, "policy"); // which conversions read too
}

static bool is_given(const Settings *settings, const char *key) {
    return map_get(&settings->given, key);
}

static void refuse(const Settings *settings, const char *const *keys, const char *reason) {
    for (; *keys; keys++)
        if (is_given(settings, *keys))
            fail_as(STATUS_USAGE, "--%s %s", *keys, reason);
}
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

// Any setting of a dynamic scale asks for one. Defaults give way to the bounds that are given.
static void settle_scale(Settings *settings) {
    const char *const *keys =
        KEYS("initial-scale", "scale-factor", "scale-period", "min-scale", "max-scale");
    for (const char *const *key = keys; *key && !settings->loss_scale; key++)
        settings->loss_scale = is_given(settings, *key) ? "dynamic" : NULL;
    if (settings->loss_scale && fixed_scale(settings->loss_scale) > 0)
        refuse(settings, keys, "is for --loss-scale dynamic");
    ScaleRule *rule = &settings->scale;
    if (!is_given(settings, "initial-scale"))
        rule->initial = fmax(fmin(rule->initial, rule->maximum), rule->minimum);
    if (!is_given(settings, "min-scale"))
        rule->minimum = fmin(rule->minimum, fmin(rule->initial, rule->maximum));
    if (!is_given(settings, "max-scale"))
        rule->maximum = fmax(rule->maximum, rule->initial);
    if (!is_given(settings, "initial-scale"))
        rule->initial = fmin(rule->initial, rule->maximum);
    rule->lowest =
        is_given(settings, "min-scale") ? rule->minimum : fmin(rule->lowest, rule->minimum);
    if (rule->initial < rule->minimum || rule->initial > rule->maximum)
        fail_as(STATUS_USAGE, "--initial-scale %g is not between --min-scale %g and --max-scale %g",
                rule->initial, rule->minimum, rule->maximum);
}

static void settle_additions(Settings *settings) {
    AdapterRequest *adapters = &settings->adapters;
    if (!settings->classes)
        refuse(settings, KEYS("pool"), "needs --new-head");
    if (!adapters->rank)
        refuse(settings, KEYS("lora-alpha", "save-adapters"), "needs --lora");
    if (!adapters->rank && adapters->targets.count)
        fail_as(STATUS_USAGE, "--lora-on needs --lora");
    if (!is_given(settings, "lora-alpha"))
        adapters->alpha = (double)adapters->rank;
}

Settings settings_read(Arena *arena, const ampc_options *options) {
    Settings settings = default_settings();
    for (size_t i = 0; i < options->training.given.count; i++) {
        const GivenOption *given = &options->training.given.items[i];
        set(arena, &settings, given->key, given->value);
    }
    settings.update.kind = (OptimizerKind)settings.optimizer;
    if (settings.optimizer == OPTIMIZER_SGD)
        refuse(&settings, KEYS("beta1", "beta2", "epsilon"), "is for adam and adamw, not sgd");
    else
        refuse(&settings, KEYS("momentum"), "is for --optimizer sgd; adam and adamw have --beta1");
    if (settings.optimizer == OPTIMIZER_ADAMW && !is_given(&settings, "weight-decay"))
        settings.update.weight_decay = 0.01;
    if (settings.steps)
        refuse(&settings, KEYS("epochs"), "and --steps are both given: choose one");
    if (!settings.checkpoint)
        refuse(&settings, KEYS("checkpoint-every"), "needs --checkpoint");
    if (settings.loss == LOSS_MODEL)
        refuse(&settings, KEYS("target"), "is not for --loss model, whose labels are inputs");
    if (settings.loss >= 0 && !loss_takes_classes((LossKind)settings.loss))
        refuse(&settings, KEYS("label-smoothing"), "is for --loss cross-entropy and next-token");
    if (settings.loss == LOSS_CUSTOM)
        refuse(&settings, KEYS("target", "keep-best"), "is not for the loss 'custom'");
    settle_additions(&settings);
    settle_scale(&settings);
    return settings;
}

static void put_field(json_t *object, const Field *field, const void *place) {
    if (field->kind == IS_REAL)
        put_real(object, field->key, *(const double *)place);
    else if (field->kind == IS_WHOLE)
        put_integer(object, field->key, *(const int64_t *)place);
    else if (field->kind == IS_CHOICE)
        put_text(object, field->key, field->choices[*(const int *)place]);
    else if (field->kind == IS_SWITCH)
        put_json(object, field->key, json_boolean(*(const bool *)place));
    else if (*(const char *const *)place)
        put_text(object, field->key, *(const char *const *)place);
}

json_t *settings_json(Arena *arena, const Settings *settings) {
    json_t *object = json_own(arena, json_object());
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++)
        if (!field->is_incidental)
            put_field(object, field, (const char *)settings + field->offset);
    return object;
}

void settings_add_defaults(Arena *arena, json_t *settings) {
    Settings defaults = default_settings();
    defaults.loss = LOSS_MSE; // which has none
    if (json_object_update_missing(settings, settings_json(arena, &defaults)))
        fail_no_memory();
}

const char *weight_rule_text(Arena *arena, const WeightRule *rule) {
    return arena_format(arena, "--%s %s", rule->trains ? "train" : "freeze", rule->pattern);
}

static const char *value_text(Arena *arena, const json_t *value) {
    enum { LONGEST = 200 };
    char *text = NEW_ARRAY(arena, char, LONGEST + 1);
    if (value && json_dumpb(value, text, LONGEST, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)))
        return text;
    return "not set";
}

const char *settings_difference(Arena *arena, json_t *ours, const char *here, json_t *theirs,
                                const char *there) {
    json_t *both = json_own(arena, json_copy(ours)), *either = NULL;
    if (json_object_update_missing(both, theirs))
        fail_no_memory();
    Text text = text_new(arena);
    const char *key = NULL;
    json_object_foreach(both, key, either) {
        const json_t *our = json_object_get(ours, key), *their = json_object_get(theirs, key);
        if (!json_equal(our, their))
            text_add(&text, "%s%s is %s %s but %s %s", text.length ? "; " : "", key,
                     value_text(arena, our), here, value_text(arena, their), there);
    }
    return text.length ? text.chars : NULL;
}

ScaleRule settings_scale_rule(const Settings *settings, const Policy *policy) {
    bool has_fp16 = policy->half == DTYPE_F16 && (policy->half_compute || policy->half_results);
    double fixed = settings->loss_scale ? fixed_scale(settings->loss_scale) : !has_fp16;
    return fixed > 0 ? (ScaleRule){fixed, fixed, fixed, 1, INT64_MAX, fixed} : settings->scale;
}

Schedule settings_schedule(const Settings *settings) {
    return (Schedule){settings->rate, settings->warmup,
                      same(SCHEDULES[settings->schedule], "cosine")};
}

DType settings_reduce_dtype(const Settings *settings) {
    static const DType DTYPES[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16}; // as in REDUCE_DTYPES
    return DTYPES[settings->reduce_dtype];
}
