// A step: gradients from some batches, their sum over the ranks, and an update if all is finite.
#pragma once

#include "train/trainer.h"

// Leaves its outcome in the trainer's last_step. If it fails, the trainer is as it was.
void take_step(ampc_trainer *trainer, const Work *work);
// Fails, saying what to deny, if the last step shows that the overflow will not pass.
void require_progress(const ampc_trainer *trainer);

// The parts of take_step(), for a step that the caller takes in halves.

// Until it is cancelled, a failure puts back the tally and the pending statistics.
typedef struct Undo Undo;
Undo *undo_open(ampc_trainer *trainer);
void undo_cancel(Undo *undo);

void require_schedule(const ampc_trainer *trainer);
void begin_step(ampc_trainer *trainer);
// Runs a batch and counts it in the tally, all but its gradients.
Tensor *tally_batch(Arena *arena, ampc_trainer *trainer, const BatchRun *run, double *terms);
// Runs the batches again, watched, so that good steps pay nothing. It spoils the trainer's
// gradients.
void find_overflow(ampc_trainer *trainer, const Work *work, int64_t first_number);
// Sums over the ranks, and updates or skips. If it fails, it has changed no more than undo
// restores.
void conclude_step(ampc_trainer *trainer);
