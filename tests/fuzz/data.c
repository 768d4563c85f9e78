// .npy, .npz and .pb files, as the inputs of a model that returns what it is given.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ampc_session *session;
    ampc_error error;
    if (!session) {
        ampc_options *options = options_with(NULL);
        must(ampc_session_new(fixed_model(), options, &session, &error), &error);
        ampc_options_free(options);
    }
    ampc_samples *samples = NULL;
    ampc_tensors *inputs = NULL, *outputs = NULL;
    size_t next = 0;
    if (accepted(ampc_samples_open(input_file(data, size), session, &samples, &error), &error) &&
        accepted(ampc_samples_read(samples, 0, session, &inputs, &error), &error) &&
        accepted(ampc_samples_run(samples, &next, session, NULL, &outputs, &error), &error))
        ampc_tensors_free(outputs);
    ampc_tensors_free(inputs);
    ampc_samples_free(samples);
    return 0;
}
