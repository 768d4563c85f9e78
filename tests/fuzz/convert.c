// ONNX through the converter, with a data file beside the model.
#include "base/arena.h"
#include "fuzz.h"

static const char *const POLICIES[][7] = {
    {"dtype", "fp16", "no-probe", "false"},
    {"dtype", "bf16"},
    {"policy", "p=f16,c=f32", "external-data", "mixed.data"},
    {"policy", "f16", "half-inputs", "*", "allow", "node:*"},
    {"opset", "26"},
    {"target", "onnxruntime"},
    {"dtype", "fp32"},
};

static void try_model(const uint8_t *data, size_t size) {
    ampc_error error;
    ampc_model *model = NULL;
    if (!accepted(ampc_model_load(input_file(data, size), &model, &error), &error))
        return;
    ampc_options *options = options_with(POLICIES[size % COUNT_OF(POLICIES)]);
    try_conversion(model, options);
    ampc_options_free(options);
    ampc_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    within_budget(try_model, data, size);
    return 0;
}
