// Nothing says which sizes a model takes, so several are tried. A cheap model then gets more
// samples, and a large one too, since sums overflow only over many terms. Work is counted in
// elements and not in seconds, so that every run makes the same samples.
#include "probe/examples.h"

#include "probe/make_up.h"
#include "runtime/optim/vectors.h"

// 224 suits patches of 14, 16 and 32, and 256 suits deep U-Nets. Where all sizes are alike, inputs
// agree whose axes have different names. A cache of noise makes a decoder far more sensitive than
// any that it would write itself, so a prompt comes first.
static const FreeSizes SIZES[] = {
    {1, 32, 224, 16000, true}, {1, 64, 64, 64}, {2, 256, 256, 512}, {1, 8, 32, 8}, {1, 1, 1, 1}};
static const FreeSizes SMALL_SIZES = {1, 8, 64, 4000, true};
static const FreeSizes LARGE_SIZES[] = {{1, 4096, 1024, 160000}, {4, 512, 512, 48000}};
enum { BATCH_IF_CHEAP = 16, SAMPLES_IF_CHEAP = 2 * STYLES, MOST_SAMPLES = SAMPLES_IF_CHEAP + 1 };

// The large sample has floats of one sign, whose sums are the longest.
enum { LARGE_NUMBER = 2 * SAMPLES_IF_CHEAP * STYLES + STYLE_LOW };

// As an Outcome counts it.
static const uint64_t CHEAP_WORK = 1 << 20, LARGE_WORK = 1 << 25, USUAL_WORK = 1 << 27,
                      MOST_WORK = 1ULL << 32, FORCED_WORK = 1ULL << 37;
enum { MOST_NODES_PER_NODE = 16, MOST_LOOPED_NODES = 1 << 17 };
// The bytes that a run may hold, for each element of work that it may do.
static const double MEMORY_PER_WORK = 0.5;
enum { LEAST_MEMORY = 1 << 26 };
// The norm of an output with fewer elements is near zero by chance too often.
enum { FEW_ELEMENTS = 16 };

typedef struct {
    Arena *arena;
    EvalSet *set;
    const InputUse *uses;
    Progress progress;
    uint64_t work;       // of the latest run that ended well
    RunLimits limits;    // of the latest run; passed also if it took too much memory
    Budget budget;       // of that run
    const char *refusal; // why the first sample that failed did
} Maker;

// A mask's -inf is a proper result.
static bool is_broken(const Tensor *tensor) {
    Finiteness finiteness = tensor_finiteness(tensor);
    if (finiteness != HAS_INFINITY || tensor->kind != TENSOR_DENSE)
        return finiteness != ALL_FINITE;
    for (int64_t i = 0; i < tensor_count(tensor); i++)
        if (tensor_real(tensor, i) == INFINITY)
            return true;
    return false;
}

static void add_example(Maker *maker, FreeSizes sizes, int number) {
    EvalSet *set = maker->set;
    const Model *model = set->reference.source;
    Arena *arena = scratch_arena(), *scratch = scratch_arena();
    NamedTensors inputs = make_up_inputs(arena, model->graph, maker->uses, sizes, number);
    fit_units(model, maker->uses, inputs);
    StrictModel limited = set->reference;
    limited.limits = &maker->limits;
    Decisions *decisions = decisions_new(arena, &set->reference, ALL_DECISIONS);
    Watcher recorder = decisions_recorder(decisions);
    Ranges *ranges = ranges_new(scratch, model);
    Outcome outcome = ranges_run(arena, ranges, &limited, inputs, &recorder);
    for (size_t i = 0; i < model->graph->results->input_count; i++)
        if (is_broken(&outcome.outputs[i]))
            fail("output '%s' is not finite in fp32", model->graph->outputs[i].value->name);
    ranges_merge(set->ranges, ranges);
    maker->work = outcome.work;
    set->kept[set->count++] = (Example){inputs, outcome, decisions};
    arena_move(arena, maker->arena);
}

static bool try_example(Maker *maker, FreeSizes sizes, int number, uint64_t most_work) {
    progress_advance(&maker->progress, maker->progress.done < maker->progress.total);
    uint64_t nodes = MOST_LOOPED_NODES * MAX(most_work / MOST_WORK, 1) +
                     MOST_NODES_PER_NODE * (uint64_t)maker->set->reference.source->node_count;
    maker->limits = (RunLimits){nodes, most_work};
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status == STATUS_CANCELLED || trap.failure.status == STATUS_TIMEOUT)
            fail_as(trap.failure.status, "%s", trap.failure.message);
        if (trap.failure.status == STATUS_NO_MEMORY && !maker->budget.has_refused)
            fail_no_memory(); // the caller's cap or the machine's, which must not pick the samples
        maker->limits.is_passed |= maker->budget.has_refused;
        if (!maker->refusal && !maker->limits.is_passed)
            maker->refusal = arena_format(maker->arena, "%s", trap.failure.message);
        return false;
    }
    size_t memory = LEAST_MEMORY + (size_t)(MEMORY_PER_WORK * (double)most_work);
    budget_open(&maker->budget, (Allowance){.memory = memory}, NULL, (Poll){0});
    add_example(maker, sizes, number);
    trap_disarm(&trap);
    return true;
}

// Tries the styles until one runs. Sets the number of the next sample.
static bool try_sizes(Maker *maker, FreeSizes sizes, uint64_t most_work, int *number) {
    for (*number = 0; *number < STYLES;) {
        if (try_example(maker, sizes, (*number)++, most_work))
            return true;
        if (maker->limits.is_passed)
            break;
    }
    return false;
}

// Returns the sizes at which one ran. Small ones are better than a long wait.
static FreeSizes add_first_example(Maker *maker, uint64_t most_work, int *number) {
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        if (try_sizes(maker, SIZES[i], USUAL_WORK, number))
            return SIZES[i];
        if (!maker->limits.is_passed)
            continue;
        if (try_sizes(maker, SMALL_SIZES, most_work, number))
            return SMALL_SIZES;
        if (!maker->limits.is_passed && try_sizes(maker, SIZES[i], most_work, number))
            return SIZES[i];
        if (maker->limits.is_passed)
            fail("a run would take too much time or memory%s",
                 most_work < FORCED_WORK ? "; --probe allows more" : "");
    }
    fail("the model does not run on made-up inputs: %s", maker->refusal);
}

static const double *usual_squares(Arena *arena, const EvalSet *set) {
    size_t outputs = set->reference.source->graph->results->input_count;
    double *squares = NEW_ARRAY(arena, double, outputs);
    for (size_t sample = 0; sample < set->count; sample++)
        for (size_t i = 0; i < outputs; i++) {
            const Tensor *output = &set->kept[sample].reference.outputs[i];
            if (tensor_count(output) < FEW_ELEMENTS)
                squares[i] += tensor_difference(output, output).reference / (double)set->count;
        }
    return squares;
}

EvalSet *make_up_examples(Arena *arena, const Model *model, DType half,
                          const ampc_options *options) {
    EvalSet *set =
        eval_set_of(arena, strict_model_new(arena, model), NEW_ARRAY(arena, Example, MOST_SAMPLES),
                    MOST_SAMPLES, half, options);
    set->count = 0;
    Maker maker = {arena, set, find_input_uses(arena, model->graph), options->progress};
    progress_begin(&maker.progress, "making up inputs", STYLES);
    uint64_t most_work = options->measure.probe == PROBE_ALWAYS ? FORCED_WORK : MOST_WORK;
    int number = 0;
    FreeSizes sizes = add_first_example(&maker, most_work, &number);
    bool is_cheap = maker.work <= CHEAP_WORK;
    // Where the work depends on the values, as a speech's length does, wild ones are dropped.
    most_work = MAX(USUAL_WORK, 2 * maker.work);
    FreeSizes batched = sizes;
    batched.batch = BATCH_IF_CHEAP;
    for (size_t wanted = is_cheap ? SAMPLES_IF_CHEAP : STYLES;
         set->count < wanted && number < 2 * (int)wanted; number++)
        if (!(is_cheap && number >= STYLES && try_example(&maker, batched, number, LARGE_WORK)))
            try_example(&maker, sizes, number, most_work);
    for (size_t i = 0; is_cheap && i < COUNT_OF(LARGE_SIZES); i++)
        if (try_example(&maker, LARGE_SIZES[i], LARGE_NUMBER, LARGE_WORK))
            break;
    set->usual_squares = usual_squares(arena, set);
    return set;
}
