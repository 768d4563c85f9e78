// Checkpoints, from which a small model's training resumes for a few steps.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ampc_options *options = options_with((const char *[]){
        "resume", input_file(data, size), "loss", "mse", "batch-size", "2", "steps", "4", NULL});
    ampc_error error;
    ampc_trainer *trainer = NULL;
    ampc_dataset *dataset = NULL;
    char *report = NULL;
    if (accepted(ampc_trainer_new(fixed_model(), options, &trainer, &error), &error) &&
        accepted(ampc_dataset_open("data.npz", trainer, &dataset, &error), &error) &&
        accepted(ampc_trainer_fit(trainer, dataset, NULL, &error), &error))
        must(ampc_trainer_report(trainer, &report, &error), &error);
    ampc_text_free(report);
    ampc_dataset_free(dataset);
    ampc_trainer_free(trainer);
    ampc_options_free(options);
    return 0;
}
