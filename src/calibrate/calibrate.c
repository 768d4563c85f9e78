#include "calibrate/calibrate.h"

#include <math.h>

#include "calibrate/search.h"

// One sample in this many is kept from the search.
enum { HOLD_OUT_EVERY = 4 };

typedef struct {
    Arena *arena;
    const EvalSet *set;
    Search *search;
    double aim;
    bool holds_out;
    Accuracy searched, held_out;
} Calibration;

static StrictModel prepare_reference(Arena *arena, const Model *model) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        bool is_unsupported = trap.failure.status == STATUS_UNSUPPORTED;
        fail_as(trap.failure.status, "%s%s", trap.failure.message,
                is_unsupported ? "; to convert it without data, leave out --calibrate" : "");
    }
    StrictModel reference = strict_model_new(arena, model);
    trap_disarm(&trap);
    return reference;
}

static Accuracy *part_of(void *context, size_t sample) {
    Calibration *calibration = context;
    // After the first round, any sample that misses will do for the next.
    if (calibration->search->has_shares &&
        score_ratio(calibration->searched.worst) > calibration->aim)
        return NULL;
    bool is_held_out = calibration->holds_out && sample % HOLD_OUT_EVERY == HOLD_OUT_EVERY - 1;
    return is_held_out ? &calibration->held_out : &calibration->searched;
}

static void verify(Calibration *calibration) {
    Arena *scratch = scratch_arena();
    StrictModel mixed = search_model(scratch, calibration->search);
    calibration->searched = accuracy_new(calibration->arena, calibration->set);
    calibration->held_out = accuracy_new(calibration->arena, calibration->set);
    eval_set_measure(calibration->set, &mixed, false, part_of, calibration);
    const Graph *graph = calibration->set->reference.source->graph;
    if (score_ratio(calibration->searched.worst) <= calibration->aim)
        accuracy_conclude(&calibration->searched, graph);
    accuracy_conclude(&calibration->held_out, graph);
    arena_free(scratch);
}

// The flag by which the user asked for a slot in half.
static const char *demand_of(const Calibration *calibration, const Slot *slot) {
    if (!slot_is_demanded(slot))
        return NULL;
    if (slot->cause == CAUSE_RULE && slot->detail)
        return slot->detail;
    if (slot->is_forced)
        return "--plan";
    if (slot->kind == SLOT_INPUT)
        return "--half-inputs";
    bool by_policy = calibration->search->base->policy.half_results;
    return by_policy ? "the half outputs of --policy" : "--half-outputs";
}

static Score score_of_demand(const Calibration *calibration, const Example *example,
                             const char *demand) {
    const Plan *base = calibration->search->base;
    bool *is_half = NEW_ARRAY(calibration->arena, bool, base->slots.count);
    for (size_t i = 0; i < base->slots.count; i++) {
        const char *own = demand_of(calibration, base->slots.items[i]);
        is_half[i] = own && same(own, demand);
    }
    return search_isolated_score(calibration->search, example, is_half);
}

// Names the demands that miss the tolerance each by itself, or else all that add any error.
static _Noreturn void fail_unreachable(const Calibration *calibration, const Example *example,
                                       Score floor) {
    Arena *arena = calibration->arena;
    const Plan *base = calibration->search->base;
    Text alone = text_new(arena), together = text_new(arena);
    Map seen = {0};
    for (size_t i = 0; i < base->slots.count; i++) {
        const char *demand = demand_of(calibration, base->slots.items[i]);
        if (!demand || map_get(&seen, demand))
            continue;
        map_put(arena, &seen, demand, &seen);
        double ratio = score_ratio(score_of_demand(calibration, example, demand));
        Text *list = ratio > 1 ? &alone : &together;
        if (ratio > 0)
            text_add(list, "%s%s", list->length ? " and " : " under ", demand);
    }
    fail_as(STATUS_INACCURATE,
            "the tolerance of %g cannot be met%s: with all else in fp32, the error on %s is %s",
            floor.tolerance, alone.length ? alone.chars : together.chars,
            eval_set_sample_name(arena, calibration->set, calibration->searched.worst_sample),
            error_text(arena, floor.error));
}

// Works on the worst sample alone, so that neither time nor memory grows with their number.
static void fix_worst_sample(Calibration *calibration) {
    Arena *scratch = scratch_arena();
    const Accuracy *accuracy = &calibration->searched;
    Example example = eval_set_load(scratch, calibration->set, accuracy->worst_sample, false);
    Score floor = search_floor(calibration->search, &example);
    if (score_ratio(floor) > 1)
        fail_unreachable(calibration, &example, floor);
    if (score_ratio(floor) > calibration->aim)
        calibration->aim = 1;
    if (score_ratio(accuracy->worst) > calibration->aim)
        search_promote(calibration->search, &example, calibration->aim);
    arena_free(scratch);
}

// Each round takes a promotion, gives up the margin or takes in the held-out samples, so it ends.
static void meet_tolerance(Calibration *calibration) {
    for (;; verify(calibration)) {
        if (score_ratio(calibration->searched.worst) > calibration->aim) {
            fix_worst_sample(calibration);
        } else if (score_ratio(calibration->held_out.worst) > 1) {
            send_note(calibration->set->options,
                      "the held-out samples missed the tolerance, so the search took them in; more "
                      "data would make the result more reliable");
            calibration->holds_out = false;
        } else {
            return;
        }
    }
}

static json_t *accuracy_json(Arena *arena, const Calibration *calibration, double first_error) {
    const EvalSet *set = calibration->set;
    const Graph *graph = set->reference.source->graph;
    json_t *root = json_own(arena, json_object());
    put_accuracy(root, &calibration->searched, graph);
    put_noise_floor(root, noise_floor(set, calibration->searched.worst_sample));
    if (calibration->held_out.samples)
        put_accuracy(put_object(root, "held_out"), &calibration->held_out, graph);
    else
        put_json(root, "held_out", json_null());
    put_search(root, calibration->search, first_error);
    return root;
}

void calibrate(Conversion *conversion, const ampc_options *options) {
    Arena *arena = scratch_arena();
    Plan *plan = plan_copy(conversion->plan->arena, conversion->plan);
    const EvalSet *set = eval_set_new(arena, prepare_reference(arena, plan->model),
                                      options->measure.calibrate, plan->policy.half, options);
    eval_set_find_ranges(set);
    plan = fit_ranges(plan, set);
    Calibration calibration = {arena, set, search_new(arena, set, plan), USUAL_AIM,
                               .holds_out = true};
    verify(&calibration);
    double first_error = calibration.searched.worst.error;
    meet_tolerance(&calibration);
    conversion->accuracy = accuracy_json(plan->arena, &calibration, first_error);
    search_apply(calibration.search, plan);
    conversion->plan = plan;
    arena_free(arena);
}

double settle_within(Plan *plan, const EvalSet *set) {
    Arena *arena = scratch_arena();
    Calibration calibration = {arena, set, search_new(arena, set, plan), USUAL_AIM};
    verify(&calibration);
    meet_tolerance(&calibration);
    search_apply(calibration.search, plan);
    arena_free(arena);
    return calibration.searched.worst.error;
}
