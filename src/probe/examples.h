// The made-up samples on which the original runs well.
#pragma once

#include "measure/eval_set.h"

// With their ranges and decisions. Fails, saying why, if there is none.
EvalSet *make_up_examples(Arena *arena, const Model *model, DType half,
                          const ampc_options *options);
