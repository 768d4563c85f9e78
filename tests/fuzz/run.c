// ONNX through preparing and running, on inputs made up from what the model declares.
#include "base/arena.h"
#include "fuzz.h"

static const char *const POLICIES[][5] = {
    {NULL},
    {NULL},
    {"dtype", "fp16"},
    {"dtype", "bf16", "strict", "true"},
};

static void run(ampc_session *session) {
    ampc_error error;
    ampc_tensors *inputs = NULL, *outputs = NULL;
    if (accepted(ampc_session_make_inputs(session, &inputs, &error), &error) &&
        accepted(ampc_session_run(session, ampc_tensors_items(inputs), ampc_tensors_count(inputs),
                                  &outputs, &error),
                 &error))
        ampc_tensors_free(outputs);
    ampc_tensors_free(inputs);
}

static void try_model(const uint8_t *data, size_t size) {
    ampc_error error;
    ampc_model *model = NULL;
    if (!accepted(ampc_model_load(input_file(data, size), &model, &error), &error))
        return;
    ampc_options *options = options_with(POLICIES[size % COUNT_OF(POLICIES)]);
    ampc_session *session = NULL;
    if (accepted(ampc_session_new(model, options, &session, &error), &error))
        run(session);
    ampc_session_free(session);
    ampc_options_free(options);
    ampc_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    within_budget(try_model, data, size);
    return 0;
}
