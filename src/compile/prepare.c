#include "compile/prepare.h"

#include <inttypes.h>

#include "compile/model.h"
#include "compile/pipeline.h"
#include "ir/verify.h"

// The first opset whose Cast takes both half types.
enum { OPSET_FOR_CASTS = 13 };

static bool joins_for_target(const Policy *policy) {
    return policy->target == TARGET_ONNXRUNTIME && policy->half_compute;
}

static void choose_opset(Model *model, const Policy *policy, const ampc_options *options,
                         int64_t planned) {
    if (planned && options->opset && planned != options->opset)
        fail("the plan is for opset %" PRId64 ", not %" PRId64, planned, options->opset);
    int64_t own = opset_version(&model->opsets, ""), asked = planned ? planned : options->opset;
    int64_t needed = policy_wants_half(policy) ? opset_needed_for(model, policy) : own;
    bool has_norms = joins_for_target(policy) && needed < FIRST_OPSET_WITH_LAYER_NORM &&
                     count_joints(model).norms;
    int64_t chosen = asked ? asked : has_norms ? FIRST_OPSET_WITH_LAYER_NORM : needed;
    if (chosen != own) {
        pass_raise_opset(model, chosen);
        model_verify(model, "raising the opset");
    }
    const char *half = dtype_name(policy->half);
    if (!asked && chosen > own)
        send_note(options, "raised the opset from %" PRId64 " to %" PRId64 ", which %s needs", own,
                  chosen, has_norms ? "LayerNormalization" : half);
    if (has_norms && chosen < FIRST_OPSET_WITH_LAYER_NORM)
        send_note(options, "the norms stay in fp32: LayerNormalization needs opset %d",
                  FIRST_OPSET_WITH_LAYER_NORM);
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

Prepared prepare_model(Arena *arena, const Model *original, Policy *policy, int64_t planned_opset,
                       const ampc_options *options) {
    Model *model = model_working_copy(arena, original);
    note_later_opset(model, options);
    note_unknown_operators(model, options);
    int64_t asked = planned_opset ? planned_opset : options->opset;
    // A model without standard operators may be about to get casts.
    if (!opset_find(&model->opsets, ""))
        opsets_add(model->arena, &model->opsets, (Opset){"", asked ? asked : OPSET_FOR_CASTS});
    pass_widen(model, policy);
    choose_opset(model, policy, options, planned_opset);
    uint32_t nodes = model->node_count;
    if (joins_for_target(policy))
        pass_join(model);
    if (policy->half_parameters)
        pass_gather_words(model, policy->half);
    int64_t own = opset_version(&original->opsets, "");
    bool is_raised = own && own != opset_version(&model->opsets, "");
    return (Prepared){model, policy->widened || is_raised || model->node_count > nodes};
}
