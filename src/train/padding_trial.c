// Finding out whether padding changes a step. Gradients are compared, because a new head gives much
// the same loss whatever it reads.
#include <math.h>

#include "ops/random/seed.h"
#include "runtime/optim/fingerprint.h"
#include "runtime/optim/vectors.h"
#include "train/padding.h"

enum { SKETCH_SIZE = 1021 };

typedef struct {
    double loss, terms;
    // Pieces of the gradient, added with random signs. Distances survive that.
    float sketch[SKETCH_SIZE];
} Outcome;

static Outcome outcome_at(ampc_trainer *trainer, Rows rows, Selection selection, int64_t length) {
    Padding padding = *rows.padding;
    padding.length = length;
    rows.padding = &padding;
    Arena *scratch = scratch_arena();
    BatchRun run = {&trainer->stepper, &rows, selection, .gradients = trainer->gradients,
                    .seed = CONSTANT_SEED};
    const Tensor *outputs = run_batch(scratch, trainer, &run);
    Outcome outcome = {tensor_real(&outputs[run.runner->graph->loss_output], 0),
                       batch_terms(trainer, &run, outputs)};
    arena_free(scratch);
    float unscale = 1 / trainer->scaler.scaler.scale;
    for (int64_t done = 0, count = trainer->parameters.count; done < count; done += SKETCH_SIZE)
        vector_add_scaled(outcome.sketch, run.gradients + done, MIN(count - done, SKETCH_SIZE),
                          fingerprint_number(0, (uint64_t)done) & 1 ? unscale : -unscale);
    return outcome;
}

// Sums are taken in another order, which flips some roundings.
static double tolerance(const Policy *policy) {
    if (!policy->half_compute && !policy->half_results)
        return 1e-3;
    return policy->half == DTYPE_BF16 ? 0.1 : 0.02;
}

static bool are_alike(Outcome cut, const Outcome *whole, double bound) {
    vector_add_scaled(cut.sketch, whole->sketch, SKETCH_SIZE, -1);
    return cut.terms == whole->terms && fabs(cut.loss - whole->loss) <= bound * fabs(whole->loss) &&
           vector_norm(cut.sketch, SKETCH_SIZE, 1) <
               bound * vector_norm(whole->sketch, SKETCH_SIZE, 1);
}

static bool compare(ampc_trainer *trainer, const Rows *rows, Selection selection, int64_t length) {
    static const float SCALES[] = {0x1p8f, 1, 0x1p-12f};
    int64_t width = rows->padding->width;
    double bound = tolerance(&trainer->request.policy);
    for (size_t i = 0; i < COUNT_OF(SCALES); i++) {
        trainer->scaler.scaler.scale = SCALES[i];
        Outcome whole = outcome_at(trainer, *rows, selection, width);
        if (!isfinite(vector_norm(whole.sketch, SKETCH_SIZE, 1)))
            continue;
        // A model that needs multiples of some length shows that at an odd one.
        return are_alike(outcome_at(trainer, *rows, selection, length), &whole, bound) &&
               (length % 2 == 1 || length + 1 >= width ||
                are_alike(outcome_at(trainer, *rows, selection, length + 1), &whole, bound));
    }
    return false;
}

// An export may declare a free length and yet run at only one.
static bool runs_and_compares(ampc_trainer *trainer, const Rows *rows, Selection selection,
                              int64_t length) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status != STATUS_INVALID && trap.failure.status != STATUS_UNSUPPORTED)
            fail_as(trap.failure.status, "%s", trap.failure.message);
        return false;
    }
    bool is_alike = compare(trainer, rows, selection, length);
    trap_disarm(&trap);
    return is_alike;
}

// It takes the model's first weights, so that a run that is resumed comes to the same verdict.
bool padding_is_harmless(ampc_trainer *trainer, const Rows *rows, Selection selection,
                         int64_t length) {
    Arena *scratch = scratch_arena();
    ampc_trainer *untrained = arena_copy(scratch, trainer, 1, sizeof *trainer);
    if (trainer->optimizer.updates > 0)
        untrained->parameters = flat_new(scratch, trainer->parameters.weights);
    bool is_harmless = runs_and_compares(untrained, rows, selection, length);
    arena_free(scratch);
    executor_trim(trainer->stepper.executor); // no later batch may be as wide
    return is_harmless;
}
