// What the libFuzzer targets share. Each runs in a folder of its own, where seeds.py has put the
// files that it needs. Refusing an input is fine. A finding is a sanitizer's report, a hang, an
// internal error, or a broken promise that a target checks.
#pragma once

#include <ampc/ampc.h>
#include <stdbool.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Bounds the work's time and memory: a small model may well ask for an endless loop.
void within_budget(void (*work)(const uint8_t *, size_t), const uint8_t *data, size_t size);

// Writes the input to a file, and returns its path.
const char *input_file(const uint8_t *data, size_t size);

// Whether the call succeeded. Aborts if it failed in a way that no input excuses.
bool accepted(ampc_status status, const ampc_error *error);
// Aborts unless the call succeeded or ran out of its budget.
void must(ampc_status status, const ampc_error *error);

// One thread, and these keys and values, up to a null.
ampc_options *options_with(const char *const *settings);
// The folder's model.onnx, loaded once.
const ampc_model *fixed_model(void);

// Converts, and if that succeeds requires sound reports and a saved file that loads.
void try_conversion(const ampc_model *model, const ampc_options *options);
