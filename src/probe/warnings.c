// What the probe saw go wrong and did not repair, each with the node to look at.
#include "check/comparison.h"
#include "check/fault.h"
#include "ops/quantize/groups.h"
#include "probe/repair.h"

static const char *cause_of_miss(Arena *arena, const Repair *repair, const Finding *finding) {
    const Plan *base = repair->search->base;
    if (is_chaotic(finding))
        return arena_format(arena,
                            "The original is itself unstable there: a nudge in fp32's last bits "
                            "changes it by %s.",
                            error_text(arena, finding->floor.error));
    for (size_t i = 0; i < base->slots.count; i++)
        if (slot_is_demanded(base->slots.items[i]))
            return "What you asked for in half was left so.";
    return "A repair would keep too many weights in fp32; --calibrate DATA makes one.";
}

// Traces the sample as `check` would.
static void put_miss(json_t *entry, const Repair *repair, size_t sample) {
    Arena *scratch = scratch_arena();
    const EvalSet *set = repair->search->set;
    const Finding *finding = &repair->findings[sample];
    Plan *plan = plan_copy(scratch, repair->search->base);
    search_apply(repair->search, plan);
    plan_apply(plan);
    EvalSet traced = *set;
    traced.reference = strict_model_new(scratch, model_to_compare(scratch, set->reference.source));
    StrictModel mixed = strict_model_new(scratch, model_to_compare(scratch, plan->model));
    Trace trace = trace_new(scratch, &traced, &mixed, sample);
    Score score = finding->trial.score;
    // The node to name is where the error nears its final size, not where it first grows a little.
    double large = fmax(score.tolerance, fmin(score.error, 1) / 4);
    Fault fault = find_fault(&trace, plan->policy.half, large);
    put_text(entry, "kind", "drift");
    put_json(entry, "node", json_null());
    if (fault.value)
        put_fault(scratch, entry, &trace, &fault);
    const char *culprit = json_string_value(json_object_get(entry, "text"));
    put_text(entry, "text",
             arena_format(scratch,
                          "the error on made-up inputs is %s, over the tolerance of %g. %s%s%s",
                          error_text(scratch, score.error), score.tolerance, culprit ? culprit : "",
                          culprit ? " " : "", cause_of_miss(scratch, repair, finding)));
    arena_free(scratch);
}

// Whether the outputs miss on most samples when each decision falls as it will.
static bool ties_matter(const Repair *repair) {
    const EvalSet *set = repair->search->set;
    size_t tipped = 0, misses = 0;
    for (size_t i = 0; i < set->count; i++)
        tipped += repair->findings[i].trial.ties.first_tipped != NULL;
    if (2 * tipped <= set->count)
        return false;
    Arena *scratch = scratch_arena();
    StrictModel mixed = search_model(scratch, repair->search);
    for (size_t i = 0; i < set->count; i++) {
        Example unguided = {set->kept[i].inputs, set->kept[i].reference};
        misses += repair->findings[i].trial.ties.first_tipped &&
                  score_ratio(example_score(set, &unguided, &mixed)) > 1;
    }
    arena_free(scratch);
    return 2 * misses > set->count;
}

static void put_ties(json_t *entry, const Repair *repair) {
    const Finding *finding = repair->findings;
    while (!finding->trial.ties.first_tipped)
        finding++;
    const Node *node = finding->trial.ties.first_tipped;
    put_text(entry, "kind", "tie");
    put_text(entry, "node", node_label(node));
    put_text(entry, "op", node->op_type);
    put_text(
        entry, "text",
        arena_format(
            repair->search->arena,
            is_quantizer(node)
                ? "rounding tips some elements over the steps of node '%s' (%s), which changes "
                  "an output by over the tolerance. --calibrate DATA keeps in fp32 what it takes "
                  "to avoid that."
                : "on most made-up inputs, node '%s' (%s) meets a near tie that half "
                  "decides the other way, which changes an output by over the tolerance. "
                  "'ampc check' shows whether that happens on your data.",
            node_label(node), node->op_type));
}

void put_warnings(json_t *warnings, const Repair *repair, const Accuracy *accuracy) {
    const Finding *worst = &repair->findings[accuracy->worst_sample];
    if (score_ratio(accuracy->worst) > 1 && !worst->trial.ties.is_lost)
        put_miss(put_object(warnings, NULL), repair, accuracy->worst_sample);
    else if (ties_matter(repair))
        put_ties(put_object(warnings, NULL), repair);
}
