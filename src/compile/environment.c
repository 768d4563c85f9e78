// AMPC_POLICY: mixed precision for a program that never asks for it. It holds the items of a
// --policy, and "dtype=" and "arithmetic=", which are as the flags of those names.
#include <stdio.h>
#include <stdlib.h>

#include "compile/model.h"

// Only what the options leave open is parsed. Returns whether that held a precision setting.
static bool read_items(ampc_options *options, const char *text, bool takes_types) {
    Arena *arena = scratch_arena();
    Subject subject;
    subject_open_text(&subject, "AMPC_POLICY");
    const bool had_policy = options->has_policy, had_arithmetic = options->has_arithmetic;
    char *rest = arena_format(arena, "%s", text);
    for (const char *item; (item = strtok_r(rest, ",", &rest));) {
        char key[16] = "", value[32] = "";
        sscanf(item, " %15[^= ] = %31s", key, value);
        if (same(key, "arithmetic")) {
            if (!had_arithmetic)
                options_set_arithmetic(options, value);
        } else if (!had_policy && same(key, "dtype")) {
            options_set_dtype(options, value);
            options->has_policy = true;
        } else if (!had_policy && takes_types) {
            policy_set_types(arena, &options->policy, item);
            options->has_policy = true;
        }
    }
    subject_close(&subject);
    return options->has_policy && !had_policy;
}

void adopt_environment_for_session(ampc_options *options, const ampc_model *model) {
    const char *text = getenv("AMPC_POLICY");
    if (!text || !read_items(options, text, !model->conversion))
        return;
    options->policy.half_results &= !options->keeps_types;
    // Converting it again would undo the choices that it was converted with.
    options->has_policy = !model->conversion && !(model_dtypes(model->ir) & HALVES);
    if (options->has_policy)
        send_note(options, "converting the model for AMPC_POLICY=%s", text);
    else if (!model->conversion)
        send_note(options, "AMPC_POLICY is not applied%s, since the model has half types already",
                  strstr(text, "arithmetic") ? " to the types" : "");
}

void adopt_environment_for_trainer(ampc_options *options) {
    const char *text = getenv("AMPC_POLICY");
    if (text && read_items(options, text, false))
        send_note(options, "training in %s for AMPC_POLICY=%s", dtype_name(options->policy.half),
                  text);
}
