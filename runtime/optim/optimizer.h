// SGD, Adam and AdamW by PyTorch's formulas, over all the weights as one vector.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

typedef enum { OPTIMIZER_SGD, OPTIMIZER_ADAM, OPTIMIZER_ADAMW } OptimizerKind;

typedef struct {
    OptimizerKind kind;
    double momentum, weight_decay, beta1, beta2, epsilon;
    double clip_norm; // 0 for none
} UpdateRule;

enum { MAX_MOMENTS = 2 };

typedef struct {
    UpdateRule rule;
    int64_t count;   // of weights
    int64_t updates; // so far
    size_t moment_count;
    float *moments[MAX_MOMENTS];
    VEC(int64_t) decay_switches; // rising places at which weight decay goes off, on, off...
} Optimizer;

Optimizer optimizer_new(Arena *arena, UpdateRule rule, int64_t count);
// Leaves a range of the weights, which must come after any earlier one, without weight decay.
void optimizer_spare(Arena *arena, Optimizer *optimizer, int64_t begin, int64_t end);
const char *optimizer_moment_name(const Optimizer *optimizer, size_t i); // PyTorch's

// The true gradient is `factor` times the vector, and has the finite L2 norm `norm`.
typedef struct {
    const float *vector;
    double factor, norm;
} Gradient;

// Unscales, clips and updates in one pass. Never fails.
void optimizer_update(Optimizer *optimizer, float *weights, Gradient gradient, double rate);

typedef struct {
    double peak;
    int64_t warmup; // steps of a linear rise to the peak
    bool is_cosine; // then a decay that would reach 0 one step after the last
} Schedule;

// The learning rate after `done` of `steps` steps.
double schedule_rate(const Schedule *schedule, int64_t done, int64_t steps);
