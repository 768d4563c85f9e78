#include "probe/probe.h"

#include "calibrate/calibrate.h"
#include "ops/constant.h"
#include "probe/examples.h"
#include "probe/repair.h"

static const double MOST_WEIGHT_BYTES = 2e9;
// The original's weights are packed, and so are one conversion's.
static const double MEMORY_PER_WEIGHT_BYTE = 2;
// The rest of a timeout is left for the conversion itself.
static const double PART_OF_TIME = 0.5;

static double weight_bytes(const Model *model) {
    double bytes = 0;
    FOR_GRAPHS(graph, model->graph) {
        for (size_t i = 0; i < graph->initializers.count; i++)
            bytes += (double)literal_size(graph->initializers.items[i]->initializer);
        FOR_NODES(node, graph)
            if (node_output(node, 0) && value_literal(node->outputs[0]))
                bytes += (double)literal_size(value_literal(node->outputs[0]));
    }
    return bytes;
}

static void require_cheap(const Model *model) {
    double bytes = weight_bytes(model);
    size_t memory = budget_left().memory;
    if (bytes > MOST_WEIGHT_BYTES)
        fail("the model has over 2 GB of weights; --probe forces it");
    if (memory && MEMORY_PER_WEIGHT_BYTE * bytes > (double)memory)
        fail("it would need more than max-memory");
}

static bool changes_nothing(const Plan *constrained) {
    Arena *scratch = scratch_arena();
    Plan *settled = plan_copy(scratch, constrained);
    plan_settle(settled);
    bool is_empty = plan_is_empty(settled);
    arena_free(scratch);
    return is_empty;
}

// Of the samples that are evidence, unless those are the minority.
static Accuracy accuracy_of(Arena *arena, const Repair *repair, size_t *set_aside) {
    const EvalSet *set = repair->search->set;
    size_t chaotic = 0;
    for (size_t i = 0; i < set->count; i++)
        chaotic += is_chaotic(&repair->findings[i]);
    Accuracy accuracy = accuracy_new(arena, set);
    for (size_t i = 0; i < set->count; i++) {
        const Finding *finding = &repair->findings[i];
        if (is_evidence(finding) || (2 * chaotic > set->count && is_chaotic(finding)))
            accuracy_add(&accuracy, set->reference.source->graph, i, finding->trial.differences);
    }
    *set_aside = set->count - accuracy.samples;
    accuracy_conclude(&accuracy, set->reference.source->graph);
    return accuracy;
}

static json_t *findings_json(Arena *arena, const Repair *repair) {
    const EvalSet *set = repair->search->set;
    Arena *scratch = scratch_arena();
    size_t set_aside = 0;
    Accuracy accuracy = accuracy_of(scratch, repair, &set_aside);
    accuracy.samples += set_aside;
    accuracy.set_aside += set_aside;
    Score floor = repair->findings[accuracy.worst_sample].floor;
    json_t *root = json_own(arena, json_object());
    put_text(root, "inputs", shapes_text(scratch, set->kept[0].inputs));
    put_accuracy(root, &accuracy, set->reference.source->graph);
    put_noise_floor(root, floor.tolerance ? floor : noise_floor(set, accuracy.worst_sample));
    put_warnings(put_array(root, "warnings"), repair, &accuracy);
    put_search(root, repair->search, repair->first_error);
    arena_free(scratch);
    return root;
}

static void run_probe(Conversion *conversion, const ampc_options *options) {
    if (options->measure.probe != PROBE_ALWAYS)
        require_cheap(conversion->plan->model);
    Arena *kept = scratch_arena(), *scratch = scratch_arena();
    Plan *plan = plan_copy(kept, conversion->plan);
    const EvalSet *set = make_up_examples(scratch, plan->model, plan->policy.half, options);
    plan = fit_ranges(plan, set);
    Repair repaired = repair(scratch, plan, set);
    json_t *findings = findings_json(kept, &repaired);
    search_apply(repaired.search, plan);
    arena_free(scratch);
    arena_move(kept, conversion->plan->arena);
    conversion->plan = plan;
    conversion->probe = findings;
}

static void run_or_skip(Conversion *conversion, const ampc_options *options) {
    Allowance allowance = {.seconds = PART_OF_TIME * budget_left().seconds};
    Trap trap;
    Budget budget;
    if (setjmp(*trap_arm(&trap))) {
        Status status = trap.failure.status;
        if (status == STATUS_CANCELLED)
            fail_as(status, "the call was cancelled");
        conversion->why_not_probed =
            status == STATUS_TIMEOUT
                ? "it would not end within the timeout"
                : arena_format(conversion->plan->arena, "%s", trap.failure.message);
        send_note(options, "the probe was skipped, so accuracy is unmeasured: %s",
                  conversion->why_not_probed);
        return;
    }
    trap.subject = NULL;
    budget_open(&budget, allowance, NULL, (Poll){0});
    run_probe(conversion, options);
    trap_disarm(&trap);
}

void probe(Conversion *conversion, const ampc_options *options) {
    ProbeMode mode = options->measure.probe;
    const Plan *plan = conversion->plan;
    if (mode == PROBE_NEVER || (options->plan_path && mode != PROBE_ALWAYS))
        return;
    // A misspelt output is the caller's fault, and no reason to skip.
    tolerances_for(plan->arena, plan->model->graph, plan->policy.half, options);
    if (!changes_nothing(plan))
        run_or_skip(conversion, options);
}
