// Plans, replayed on the model that the seeds were made from.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ampc_options *options = options_with((const char *[]){"plan", input_file(data, size), NULL});
    try_conversion(fixed_model(), options);
    ampc_options_free(options);
    return 0;
}
