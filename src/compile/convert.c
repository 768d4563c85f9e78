#include "compile/convert.h"

#include "compile/plan_file.h"
#include "compile/prepare.h"
#include "data/claim.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/precision/rescale.h"
#include "passes/precision/target.h"

enum { FIRST_IR_WITH_BF16 = 4 };

static bool has_value_info(const Model *model) {
    FOR_GRAPHS(graph, model->graph)
        if (graph->value_info.count)
            return true;
    return false;
}

static size_t count_calls(const Model *model) {
    size_t calls = 0;
    FOR_ALL_NODES(node, model->graph)
        calls += model_function_for(model, node) != NULL;
    return calls;
}

// Training has an option of the same name, for its labels, and a caller may use one set for both.
static Target target_of(const ampc_options *options) {
    for (Target target = 0; options->target && TARGET_NAMES[target]; target++)
        if (same(options->target, TARGET_NAMES[target]))
            return target;
    if (options->target)
        send_note(
            options,
            "the target '%s' is neither portable nor onnxruntime, so it is taken for training's",
            options->target);
    return TARGET_PORTABLE;
}

static Plan *constrained_plan(Arena *arena, Conversion *conversion, const ampc_options *options,
                              bool is_for_training) {
    const Model *original = conversion->source->ir;
    drop_in_check(original, options);
    Policy policy = options->policy;
    policy.is_for_running |= is_for_training;
    policy.target = policy.is_for_running ? TARGET_PORTABLE : target_of(options);
    PlanFile file = {0};
    Arena *scratch = scratch_arena();
    if (options->plan_path)
        file = plan_file_read(scratch, options->plan_path, original, &policy);
    else
        policy.widened = policy_halves_to_widen(&policy);
    policy_check(&policy);
    Prepared prepared = prepare_model(arena, original, &policy, file.opset, options);
    conversion->is_reshaped = prepared.is_reshaped;
    Plan *plan = plan_new(arena, prepared.model, &policy);
    if (options->plan_path) {
        plan_file_mark_rescales(&file, plan);
        plan = !is_for_training && count_rescaled(plan) ? plan_rescaled(plan) : plan;
        plan_file_replay(&file, plan);
    }
    Progress progress = options->progress;
    plan_constrain(plan, &progress);
    arena_free(scratch);
    return plan;
}

const bool *matching_rules(Arena *arena, const ampc_model *model, const ampc_options *options) {
    Subject subject;
    subject_open_text(&subject, model->path);
    Arena *scratch = scratch_arena();
    ampc_options quiet = *options;
    quiet.note = NULL;
    Policy policy = options->policy;
    policy.target = target_of(&quiet);
    policy.widened = policy_halves_to_widen(&policy);
    Model *prepared = prepare_model(scratch, model->ir, &policy, 0, &quiet).model;
    const bool *matched = match_rules(arena, plan_new(scratch, prepared, &policy));
    arena_free(scratch);
    subject_close(&subject);
    return matched;
}

static void check_conversion_options(const ampc_options *options) {
    bool is_probe_forced = options->measure.probe == PROBE_ALWAYS;
    if (options->plan_path && options->has_types)
        fail_as(STATUS_USAGE,
                "a plan holds its own policy, so --policy cannot be given with --plan");
    if (is_probe_forced && options_have_data(options))
        fail_as(STATUS_USAGE, "--probe makes up inputs, so it cannot be given with --calibrate");
    if (options->measure.tolerances.count && !options_have_data(options) && !is_probe_forced)
        fail_as(STATUS_USAGE, "a tolerance can be verified only on data: give --calibrate too, or "
                              "--probe to aim at it on made-up inputs");
}

const Plan *plan_for_training(Arena *arena, const ampc_model *source, const ampc_options *options) {
    check_conversion_options(options);
    Plan *plan = constrained_plan(arena, &(Conversion){source}, options, true);
    plan_settle(plan);
    plan->policy = policy_types_alone(&plan->policy);
    return plan;
}

static void decide(Arena *arena, Conversion *conversion, const ampc_options *options,
                   Measurer *measure) {
    Plan *unmeasured = constrained_plan(arena, conversion, options, false);
    conversion->plan = unmeasured;
    if (measure)
        measure(conversion, options);
    if (conversion->plan == unmeasured)
        plan_settle(unmeasured);
    conversion->idle_rules = idle_rules(conversion->plan);
    conversion->out_of_range = find_out_of_range(conversion->plan);
    // The rules point into the options, which the result outlives.
    conversion->plan->policy = policy_types_alone(&unmeasured->policy);
}

// Each softmax or norm that stands between two half layers costs a cast on either side.
static size_t casts_that_target_saves(const Plan *plan) {
    if (plan->policy.target != TARGET_PORTABLE || !plan->policy.half_compute)
        return 0;
    Joints joints = count_joints(plan->model);
    size_t islands = joints.norms + joints.gelus;
    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        islands += planned->slots.count && planned->slots.items[0]->cause == CAUSE_DENY_LIST &&
                   onnxruntime_sums_in_fp32(planned->node, plan->policy.half);
    }
    return 2 * islands;
}

static void convert(ampc_model *mixed, const ampc_model *source, const ampc_options *options,
                    Measurer *measure) {
    Conversion *conversion = NEW(mixed->arena, Conversion);
    conversion->source = source;
    decide(mixed->arena, conversion, options, measure);
    mixed->conversion = conversion;
    const Model *original = source->ir;
    Model *model = conversion->plan->model;
    bool is_reshaped = conversion->is_reshaped;
    if (plan_is_empty(conversion->plan) && !is_reshaped && !count_rescaled(conversion->plan)) {
        mixed->ir = original; // with its functions still functions
        conversion->to_run = model_to_run(source);
        return;
    }
    if (original->has_training_info)
        fail_as(STATUS_UNSUPPORTED, "the model has training_info, which converting would break");
    if ((is_reshaped || has_value_info(model)) && pass_drop_stale_shapes(model))
        send_note(options, "dropped declared shapes that contradict the graph; no result changes");
    size_t saved = casts_that_target_saves(conversion->plan);
    Casts casts = plan_apply(conversion->plan);
    conversion->casts = casts.count;
    conversion->target_saves = MIN(saved, casts.count);
    if (dtype_in(DTYPE_BF16, model_dtypes(model)))
        pass_raise_ir_version(model, FIRST_IR_WITH_BF16);
    if (unlist_half_weights(model))
        send_note(options,
                  "the weights are no longer listed as inputs (keep_initializers_as_inputs), "
                  "since onnxruntime 1.24 crashes on that in fp16");
    if (!plan_is_empty(conversion->plan))
        conversion->tied =
            pass_tie_weights(model, conversion->plan->policy.target == TARGET_ONNXRUNTIME);
    conversion->to_run = avoid_onnxruntime_bugs(model, &casts);
    conversion->inlined_calls = count_calls(original);
    model_verify(model, "the precision pass");
    mixed->ir = model;
}

void conversion_claim_inputs(Claims *claims, const Model *model, const ampc_options *options) {
    claim_input(claims, ROLE_OTHER, "is the input of --plan", options->plan_path);
    data_claim_inputs(claims, "is the input of --calibrate", options->measure.calibrate,
                      model->graph);
}

ampc_model *model_convert(const ampc_model *model, const ampc_options *options, Measurer *measure) {
    check_conversion_options(options);
    Subject subject;
    subject_open_text(&subject, model->path);
    ampc_model *result = model_handle_new(model->path);
    model_hold(result->arena, model);
    result->files.outer = &model->files;
    conversion_claim_inputs(&result->files, model->ir, options);
    convert(result, model, options, measure);
    subject_close(&subject);
    return model_for_caller(result);
}

const Conversion *conversion_of(const ampc_model *model) {
    if (!model->conversion)
        fail_as(STATUS_USAGE, "%s was loaded, not converted, so it has no plan", model->path);
    return model->conversion;
}

const Model *model_to_run(const ampc_model *model) {
    return model->conversion ? model->conversion->to_run : model->ir;
}
