// Choosing a token from its logits.
#pragma once

#include "compile/options.h"

// The draw follows from the seed and the token's position. Fails if a logit is NaN or infinite,
// though minus infinity rules a token out.
int64_t choose_token(const Sampling *sampling, const float *logits, int64_t count,
                     int64_t position);
