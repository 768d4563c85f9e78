#include "compile/sample_set.h"

#include <sys/stat.h>

#include "base/lock.h"
#include "compile/session.h"
#include "compile/stack.h"
#include "data/unread.h"

// A file, a folder or tensors in memory, with one sample or a stack of them.
typedef struct {
    const char *name; // the path, unless it is in memory
    bool is_member;   // of a folder of samples
    const NamedTensors *held;
    size_t first;             // its first sample's number
    int64_t count, rows_each; // of a stack; otherwise 0
} Source;

struct SampleSet {
    VEC(Source) sources;
    size_t count;
    // The stack that was last read from, so that its samples do not each unpack all of it.
    pthread_mutex_t *lock;
    Arena *cache;
    const Source *cached;
    Stack stack;
};

// ---- Opening

typedef struct {
    Arena *arena, *scratch;
    SampleSet *set;
    const Signature *signature;
    const char *model;
    Unread unread;
    Unread defaults;        // the inputs that kept theirs, in samples with unread arrays
    const char *stack_note; // about the first stack
} Survey;

static Nearest nearest_of(const char *wanted, const char *const *names, size_t count) {
    Nearest nearest = {wanted};
    for (size_t i = 0; i < count; i++)
        nearest_offer(&nearest, names[i]);
    return nearest;
}

static bool is_near(Nearest nearest) {
    return nearest.best &&
           nearest.distance <= MAX(strlen(nearest.wanted), strlen(nearest.best)) / 2;
}

static _Noreturn void fail_misspelt(const Survey *survey, Nearest nearest) {
    fail("%s has no input '%s'; did you mean '%s'?", survey->model, nearest.best, nearest.wanted);
}

static _Noreturn void fail_missing(const Survey *survey, const char *input, Names unread) {
    Nearest nearest = nearest_of(input, unread.items, unread.count);
    if (is_near(nearest))
        fail_misspelt(survey, nearest);
    const Graph *graph = survey->signature->prepared;
    Names inputs = {0};
    for (size_t i = 0; i < graph->inputs.count; i++)
        PUSH(survey->scratch, inputs, graph->inputs.items[i].value->name);
    fail("input '%s' is missing; the data has %s, but %s takes %s", input,
         names_text(survey->scratch, unread), survey->model, names_text(survey->scratch, inputs));
}

// An array may well be near an input's name by chance, and the run can do without. So only a slip
// of the keys is an error here, and the note tells of the rest.
static void keep_default(Survey *survey, const char *input, Names unread) {
    enum { LARGEST_SLIP = 2, SHORTEST_NAME = 4, MOST_COMPARED = 64 };
    Nearest nearest = nearest_of(input, unread.items, MIN(unread.count, MOST_COMPARED));
    if (is_near(nearest) && nearest.distance <= LARGEST_SLIP && strlen(input) >= SHORTEST_NAME)
        fail_misspelt(survey, nearest);
    unread_add(survey->scratch, &survey->defaults, (Names){&input, 1});
}

// An unread array may have been meant for an input that got none.
static void check_names(Survey *survey, Arena *scratch, Arrays arrays) {
    const Graph *graph = survey->signature->prepared;
    Map given = tensors_by_name(scratch, arrays.tensors);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (map_get(&given, input->name))
            continue;
        if (!input->initializer && !type_is_optional(input->type))
            fail_missing(survey, input->name, arrays.unread);
        keep_default(survey, input->name, arrays.unread);
    }
    unread_add(survey->scratch, &survey->unread, arrays.unread);
}

static void add_source(Survey *survey, Arena *scratch, Source source, Arrays arrays) {
    Subject subject;
    subject_open_text(&subject, source.name);
    if (arrays.unread.count)
        check_names(survey, scratch, arrays);
    Stack stack = stack_new(scratch, arrays.tensors, &survey->signature->wanted);
    if (stack.count && !survey->stack_note)
        survey->stack_note =
            arena_format(survey->scratch, "%s: %s", source.name, stack_text(scratch, &stack));
    SampleSet *set = survey->set;
    source.first = set->count;
    source.count = stack.count;
    source.rows_each = stack_rows_each(&stack);
    if (__builtin_add_overflow(set->count, MAX(stack.count, 1), &set->count))
        fail("there are too many samples");
    PUSH(survey->arena, set->sources, source);
    subject_close(&subject);
    budget_check();
}

static void add_held(Survey *survey, const char *name, Arrays arrays) {
    Source source = {name,
                     .held = arena_copy(survey->arena, &arrays.tensors, 1, sizeof arrays.tensors)};
    add_source(survey, survey->scratch, source, arrays);
}

static bool can_be_read_twice(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
}

static void add_files(Survey *survey, const char *path) {
    Arena *arena = survey->arena;
    const Wanted *wanted = &survey->signature->wanted;
    Names beside;
    Samples samples = data_samples(arena, path, wanted, &beside);
    unread_add(survey->scratch, &survey->unread, beside);
    if (!can_be_read_twice(path)) {
        add_held(survey, samples.items[0].path, data_read(arena, arena, path, wanted));
        return;
    }
    for (const Sample *sample = samples.items; sample < samples.items + samples.count; sample++) {
        Arena *scratch = scratch_arena();
        add_source(survey, scratch, (Source){sample->path, sample->name != NULL},
                   data_describe(scratch, sample->path, wanted));
        arena_free(scratch);
    }
}

static void tell_of_unread(const Survey *survey, const char *data) {
    const Graph *graph = survey->signature->declared;
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (map_get(&survey->unread.seen, graph->inputs.items[i].value->name))
            fail("%s: '%s' is one of the model's weights, which are constant in %s and cannot be "
                 "fed",
                 data, graph->inputs.items[i].value->name, survey->model);
    Text text = text_new(survey->scratch);
    text_add(&text, "%s: %s", data, unread_text(survey->scratch, &survey->unread));
    if (survey->defaults.names.count)
        text_add(&text, ", and the model's default is taken for %s",
                 names_text(survey->scratch, survey->defaults.names));
    send_note(survey->signature->options, "%s", text.chars);
}

SampleSet *sample_set_open(Arena *arena, const Signature *signature, const char *model,
                           const char *path) {
    SampleSet *set = NEW(arena, SampleSet);
    set->lock = lock_new(arena);
    set->cache = arena_new(arena);
    Survey survey = {arena, scratch_arena(), set, signature, model};
    if (path)
        add_files(&survey, path);
    const MeasureOptions *own = &signature->options->measure;
    for (size_t i = 0; i < own->samples.count; i++)
        add_held(&survey, arena_format(arena, "sample %zu", i),
                 data_select(arena, own->samples.items[i], &signature->wanted));
    if (survey.unread.names.count)
        tell_of_unread(&survey, path ? path : "the samples");
    if (survey.stack_note)
        send_note(signature->options, "%s", survey.stack_note);
    arena_free(survey.scratch);
    return set;
}

// ---- Reading

static const Source *source_of(const SampleSet *set, size_t i) {
    size_t low = 0, high = set->sources.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(set->sources.items[middle].first <= i ? &low : &high) = middle;
    }
    return &set->sources.items[low];
}

size_t sample_set_count(const SampleSet *set) {
    return set->count;
}

const char *sample_set_member(const SampleSet *set, size_t i) {
    const Source *source = source_of(set, i);
    return source->is_member ? source->name : NULL;
}

const char *sample_set_name(Arena *arena, const SampleSet *set, size_t i) {
    const Source *source = source_of(set, i);
    if (!source->count)
        return arena_format(arena, "%s", source->name);
    return arena_format(arena, "%s, %s", source->name,
                        stack_place(arena, source->rows_each, (int64_t)(i - source->first)));
}

static Stack load(Arena *arena, const Source *source, const Wanted *wanted) {
    Arrays arrays = source->held ? data_select(arena, *source->held, wanted)
                                 : data_read(arena, arena, source->name, wanted);
    if (!source->count)
        return (Stack){arrays.tensors};
    Stack stack = stack_new(arena, arrays.tensors, wanted);
    if (stack.count != source->count)
        fail("%s has changed since it was opened, or was opened for another model", source->name);
    return stack;
}

NamedTensors sample_set_borrow(Arena *arena, SampleSet *set, const Signature *signature, size_t i) {
    const Source *source = source_of(set, i);
    if (!source->count)
        return load(arena, source, &signature->wanted).arrays;
    if (set->cached != source) {
        set->cached = NULL;
        arena_reset(set->cache);
        set->stack = load(set->cache, source, &signature->wanted);
        set->cached = source;
    }
    return stack_sample(arena, &set->stack, (int64_t)(i - source->first));
}

NamedTensors sample_set_read(Arena *arena, SampleSet *set, const Signature *signature, size_t i) {
    const Source *source = source_of(set, i);
    if (!source->count && !source->held)
        return sample_set_borrow(arena, set, signature, i);
    Arena *holder = lock_hold(set->lock);
    NamedTensors sample = sample_set_borrow(arena, set, signature, i);
    for (size_t k = 0; k < sample.count; k++)
        sample.items[k] = (NamedTensor){arena_format(arena, "%s", sample.items[k].name),
                                        *tensors_copy(arena, &sample.items[k].tensor, 1)};
    arena_free(holder);
    return sample;
}

// ---- Running

static NamedTensors run_sample(Arena *arena, const SampleSet *set, ampc_session *session,
                               const Stack *stack, size_t i, StackedOutputs *stacked) {
    Arena *scratch = scratch_arena();
    const Source *source = source_of(set, i);
    NamedTensors inputs = stack_sample(scratch, stack, (int64_t)(i - source->first));
    Subject subject;
    bool is_named = source->is_member || source->count;
    if (is_named)
        subject_open_text(&subject, sample_set_name(scratch, set, i));
    RunRequest request = {tensors_described(scratch, inputs), inputs.count,
                          .guards = session->options.guard};
    NamedTensors outputs = session_run(stack->count ? scratch : arena, session, &request);
    if (stack->count)
        stacked_outputs_add(stacked, outputs);
    if (is_named)
        subject_close(&subject);
    arena_free(scratch);
    return stack->count ? stacked->outputs : outputs;
}

NamedTensors sample_set_run(Arena *arena, const SampleSet *set, ampc_session *session, size_t *next,
                            Progress progress) {
    Arena *scratch = scratch_arena();
    const Source *source = source_of(set, *next);
    Stack stack = load(scratch, source, &session->signature.wanted);
    size_t end = source->first + (size_t)MAX(source->count, 1);
    StackedOutputs stacked = {arena, &stack, (int64_t)(end - *next)};
    progress_begin(&progress, "running", set->count);
    progress.done = *next;
    NamedTensors outputs = {0};
    for (; *next < end; ++*next) {
        outputs = run_sample(arena, set, session, &stack, *next, &stacked);
        progress_advance(&progress, 1);
    }
    arena_free(scratch);
    return outputs;
}
