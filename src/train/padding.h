// Rows of different lengths. A mask tells where each ends, and a trial whether the model cares.
#pragma once

#include "train/dataset.h"

bool takes_mask(const ampc_trainer *trainer);

// Has each batch cut or padded to its longest row, if that changes neither the loss nor the
// gradients. Otherwise the rows stay as they are, and those that differ in shape are run apart.
void settle_padding(ampc_trainer *trainer, ampc_dataset *dataset, const Extremes *extremes);
// The same for one batch, which is left alone if its rows are alike. Trials are remembered.
void pad_callers_batch(ampc_trainer *trainer, ampc_dataset *batch, const Extremes *extremes);
// Fails if rows must be run apart, and the model takes a fixed number of them.
void require_batches(const ampc_trainer *trainer, const Rows *rows);

// Whether the selected rows give the same loss and gradients with all of the rows' padding, and
// with none. It spoils the trainer's gradients.
bool padding_is_harmless(ampc_trainer *trainer, const Rows *rows, Selection selection,
                         int64_t length);
