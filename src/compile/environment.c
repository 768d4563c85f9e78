// AMPC_POLICY: mixed precision for a program that never asks for it.
#include <stdlib.h>

#include "compile/session.h"

static bool is_half(const Value *value) {
    return value && dtype_in(value->type.dtype, HALVES);
}

static bool has_half_values(const Model *model) {
    FOR_ALL_NODES(node, model->graph) {
        for (size_t i = 0; i < node->input_count; i++)
            if (is_half(node_input(node, i)))
                return true;
        for (size_t i = 0; i < node->output_count; i++)
            if (is_half(node->outputs[i]))
                return true;
    }
    return false;
}

void adopt_environment_policy(ampc_options *options, const ampc_model *model) {
    const char *types = getenv("AMPC_POLICY");
    if (!types || !*types || options->has_policy || model->conversion)
        return;
    Policy policy = DEFAULT_POLICY;
    Subject subject;
    subject_open_text(&subject, "AMPC_POLICY");
    policy_set_types(scratch_arena(), &policy, types);
    subject_close(&subject);
    // Converting it again would undo the choices that it was converted with.
    if (has_half_values(model->ir)) {
        send_note(options, "AMPC_POLICY is not applied, since the model has half types already");
        return;
    }
    send_note(options, "converting the model for AMPC_POLICY=%s", types);
    options->policy = policy;
    options->has_policy = options->has_types = true;
}
