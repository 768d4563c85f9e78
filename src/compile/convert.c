#include "compile/convert.h"

#include <inttypes.h>

#include "compile/pipeline.h"
#include "compile/plan_file.h"
#include "data/claim.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/precision/rescale.h"

// The first opset whose Cast takes both half types.
enum { OPSET_FOR_CASTS = 13, FIRST_IR_WITH_BF16 = 4 };

static void choose_opset(Model *model, const Policy *policy, const ampc_options *options,
                         int64_t planned) {
    if (planned && options->opset && planned != options->opset)
        fail("the plan is for opset %" PRId64 ", not %" PRId64, planned, options->opset);
    bool wants_half = policy->half_parameters || policy->half_compute || policy->half_results ||
                      policy->half_inputs.count || policy->half_outputs.count ||
                      policy->half_interface;
    int64_t own = opset_version(&model->opsets, ""), asked = planned ? planned : options->opset;
    if (!own) { // it has no standard operators so far, but may be about to get casts
        PUSH(model->arena, model->opsets, (Opset){"", asked ? asked : OPSET_FOR_CASTS});
        return;
    }
    int64_t needed = wants_half ? opset_needed_for(model, policy) : own;
    int64_t chosen = asked ? asked : needed;
    if (chosen != own) {
        pass_raise_opset(model, chosen);
        model_verify(model, "raising the opset");
    }
    const char *half = dtype_name(policy->half);
    if (!asked && needed > own)
        send_note(options, "raised the opset from %" PRId64 " to %" PRId64 ", which %s needs", own,
                  needed, half);
    if (asked && asked < needed && asked < OPSET_FOR_CASTS)
        fail("%s needs opset %d or newer", half, OPSET_FOR_CASTS);
    if (asked && asked < needed)
        send_note(options, "some layers stay in fp32: they take %s only from opset %" PRId64, half,
                  needed);
}

static void note_unknown_operators(const Model *model, const ampc_options *options) {
    if (opset_version(&model->opsets, "") <= schema_newest_opset(""))
        return;
    const Node *first = NULL;
    size_t count = 0;
    FOR_ALL_NODES(node, model->graph)
        if (!*node->domain && !node->schema && count++ == 0)
            first = node;
    if (first)
        send_note(options, "%zu new or changed node%s in fp32, such as '%s' (%s): %s", count,
                  count == 1 ? " stays" : "s stay", node_label(first), first->op_type,
                  first->misfit ? first->misfit : "ampc does not know the operator");
}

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

static Plan *constrained_plan(Arena *arena, const ampc_model *source, const ampc_options *options,
                              bool rescales) {
    drop_in_check(source->ir, options);
    Policy policy = options->policy;
    PlanFile file = {0};
    Arena *scratch = scratch_arena();
    if (options->plan_path)
        file = plan_file_read(scratch, options->plan_path, source->ir, &policy);
    Model *model = model_working_copy(arena, source->ir);
    note_later_opset(model, options);
    note_unknown_operators(model, options);
    choose_opset(model, &policy, options, file.opset);
    Plan *plan = plan_new(arena, model, &policy);
    if (options->plan_path) {
        plan_file_mark_rescales(&file, plan);
        plan = rescales && count_rescaled(plan) ? plan_rescaled(plan) : plan;
        plan_file_replay(&file, plan);
    }
    Progress progress = options->progress;
    plan_constrain(plan, &progress);
    arena_free(scratch);
    return plan;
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
    Plan *plan = constrained_plan(arena, source, options, false);
    plan_settle(plan);
    plan->policy = policy_types_alone(&plan->policy);
    return plan;
}

static void decide(Arena *arena, Conversion *conversion, const ampc_options *options,
                   Measurer *measure) {
    Plan *unmeasured = constrained_plan(arena, conversion->source, options, true);
    conversion->plan = unmeasured;
    if (measure)
        measure(conversion, options);
    if (conversion->plan == unmeasured)
        plan_settle(unmeasured);
    // The rules point into the options, which the result outlives.
    conversion->plan->policy = policy_types_alone(&unmeasured->policy);
}

static void convert(ampc_model *mixed, const ampc_model *source, const ampc_options *options,
                    Measurer *measure) {
    Conversion *conversion = NEW(mixed->arena, Conversion);
    conversion->source = source;
    decide(mixed->arena, conversion, options, measure);
    mixed->conversion = conversion;
    const Model *original = source->ir;
    Model *model = conversion->plan->model;
    int64_t own = opset_version(&original->opsets, "");
    bool is_raised = own && own != opset_version(&model->opsets, "");
    if (plan_is_empty(conversion->plan) && !is_raised && !count_rescaled(conversion->plan)) {
        mixed->ir = original; // with its functions still functions
        conversion->to_run = model_to_run(source);
        return;
    }
    if (original->has_training_info)
        fail_as(STATUS_UNSUPPORTED, "the model has training_info, which converting would break");
    if ((is_raised || has_value_info(model)) && pass_drop_stale_shapes(model))
        send_note(options, "dropped declared shapes that contradict the graph; no result changes");
    Casts casts = plan_apply(conversion->plan);
    conversion->casts = casts.count;
    if (dtype_in(DTYPE_BF16, model_dtypes(model)))
        pass_raise_ir_version(model, FIRST_IR_WITH_BF16);
    if (unlist_half_weights(model))
        send_note(options,
                  "the weights are no longer listed as inputs (keep_initializers_as_inputs), "
                  "since onnxruntime 1.24 crashes on that in fp16");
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
