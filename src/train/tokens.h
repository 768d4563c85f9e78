// The columns of --loss next-token that the data may lack: the labels, and the inputs that follow
// from the token ids.
#pragma once

#include "train/trainer.h"

// Adds the arrays that may stand for the labels.
void want_token_arrays(Arena *arena, const ampc_trainer *trainer, Wanted *wanted);

// For a column that has no array of its own name among these: what it holds in that one's place, or
// null if nothing will do. A column that is made up holds the mask if it needs one, else a scalar.
const NamedTensor *token_array(Arena *arena, const ampc_trainer *trainer, const Map *arrays,
                               size_t column, bool *is_made_up);
// Checks the mask. Rows of different lengths can be padded only with one, so they get one of ones.
void settle_mask(const ampc_trainer *trainer, ampc_dataset *dataset);
void note_token_arrays(ampc_trainer *trainer, const ampc_dataset *dataset);

// Completes the columns of a batch.
void make_up_columns(Arena *arena, const ampc_trainer *trainer, const Rows *rows, Tensor *columns);
