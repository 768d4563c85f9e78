// Training data that has been checked against a model.
#pragma once

#include "train/trainer.h"

// Both give the caller a dataset. The second borrows the tensors.
ampc_dataset *dataset_open(const char *path, ampc_trainer *trainer);
ampc_dataset *dataset_from_caller(ampc_trainer *trainer, const ampc_tensor *tensors, size_t count);

const Declaration *column_input(const ampc_trainer *trainer, size_t column);
bool is_label_column(const ampc_trainer *trainer, size_t column);
// Checks the tensors and their names, and borrows them.
NamedTensors named_from_caller(Arena *arena, const ampc_tensor *tensors, size_t count);

// Checks a caller's batch as a dataset is checked, but for what running it shows anyway.
const ampc_dataset *batch_from_caller(Arena *arena, ampc_trainer *trainer,
                                      const ampc_tensor *tensors, size_t count);
// Fails if the dataset was opened for a model with other inputs.
void dataset_require_fit(const ampc_dataset *dataset, const ampc_trainer *trainer);

// Where a column of integers has its least and its greatest.
typedef struct {
    int64_t low, low_row, high, high_row;
} Extremes;

// Reads every element, and fails on one that cannot be trained on. Sets the fingerprint, and
// returns the extremes by column.
const Extremes *scan_rows(const ampc_trainer *trainer, ampc_dataset *dataset, Progress progress);
// Only the model knows how many classes and tokens there are, and which lengths must agree, so this
// runs it on the rows that would show it.
void try_extreme_rows(ampc_trainer *trainer, const ampc_dataset *dataset, const Extremes *extremes);
