#include "runtime/optim/optimizer.h"

#include <math.h>
#include <string.h>

#include "base/parallel.h"
#include "base/vectorize.h"

Optimizer optimizer_new(Arena *arena, UpdateRule rule, int64_t count) {
    Optimizer optimizer = {rule, count};
    optimizer.moment_count = rule.kind != OPTIMIZER_SGD ? 2 : rule.momentum > 0;
    for (size_t i = 0; i < optimizer.moment_count; i++) {
        optimizer.moments[i] = arena_buffer(arena, (size_t)count, sizeof(float));
        memset(optimizer.moments[i], 0, (size_t)count * sizeof(float));
    }
    return optimizer;
}

void optimizer_spare(Arena *arena, Optimizer *optimizer, int64_t begin, int64_t end) {
    PUSH(arena, optimizer->decay_switches, begin);
    PUSH(arena, optimizer->decay_switches, end);
}

const char *optimizer_moment_name(const Optimizer *optimizer, size_t i) {
    return optimizer->rule.kind == OPTIMIZER_SGD ? "momentum_buffer" : i ? "exp_avg_sq" : "exp_avg";
}

typedef struct {
    const Optimizer *optimizer;
    float *weights, *first, *second;
    const float *gradients;
    float unscale, rate;
    float penalty; // the weight decay that joins the gradient
    float shrink;  // AdamW's, which does not
    float beta1, beta2, gain1, gain2, correction2, epsilon;
} Update;

// The moments of a weight that gets no gradient decay into subnormal numbers and stay there, which
// slows many CPUs tenfold.
static inline float flushed(float moment) {
    return fabsf(moment) < 0x1p-120f ? 0 : moment;
}

VECTORIZED static void plain_sgd(void *context, int64_t begin, int64_t end) {
    Update u = *(Update *)context;
#pragma omp simd
    for (int64_t i = begin; i < end; i++)
        u.weights[i] -= u.rate * (u.gradients[i] * u.unscale + u.penalty * u.weights[i]);
}

VECTORIZED static void momentum_sgd(void *context, int64_t begin, int64_t end) {
    Update u = *(Update *)context;
#pragma omp simd
    for (int64_t i = begin; i < end; i++) {
        float gradient = u.gradients[i] * u.unscale + u.penalty * u.weights[i];
        u.first[i] = flushed(u.beta1 * u.first[i] + gradient);
        u.weights[i] -= u.rate * u.first[i];
    }
}

VECTORIZED static void adam(void *context, int64_t begin, int64_t end) {
    Update u = *(Update *)context;
#pragma omp simd
    for (int64_t i = begin; i < end; i++) {
        float gradient = u.gradients[i] * u.unscale + u.penalty * u.weights[i];
        float mean = flushed(u.first[i] + u.gain1 * (gradient - u.first[i]));
        float square = flushed(u.beta2 * u.second[i] + u.gain2 * gradient * gradient);
        u.first[i] = mean;
        u.second[i] = square;
        u.weights[i] =
            u.weights[i] * u.shrink - u.rate * mean / (sqrtf(square) * u.correction2 + u.epsilon);
    }
}

static void set_adam(Update *update, const UpdateRule *rule, int64_t number, double rate) {
    bool is_decoupled = rule->kind == OPTIMIZER_ADAMW;
    update->penalty = is_decoupled ? 0 : (float)rule->weight_decay;
    update->shrink = is_decoupled ? (float)(1 - rate * rule->weight_decay) : 1;
    update->rate = (float)(rate / (1 - pow(rule->beta1, (double)number)));
    update->correction2 = (float)(1 / sqrt(1 - pow(rule->beta2, (double)number)));
    update->beta2 = (float)rule->beta2;
    update->gain1 = (float)(1 - rule->beta1);
    update->gain2 = (float)(1 - rule->beta2);
    update->epsilon = (float)rule->epsilon;
}

static void update_range(void *context, int64_t begin, int64_t end) {
    static ParallelBody *const BY_MOMENTS[] = {plain_sgd, momentum_sgd, adam};
    Update decayed = *(Update *)context, spared = decayed;
    spared.penalty = 0;
    spared.shrink = 1;
    const Optimizer *optimizer = decayed.optimizer;
    size_t count = optimizer->decay_switches.count;
    for (size_t i = 0; i <= count && begin < end; i++) {
        int64_t stop = i < count ? MIN(optimizer->decay_switches.items[i], end) : end;
        if (stop <= begin)
            continue;
        BY_MOMENTS[optimizer->moment_count](i % 2 ? &spared : &decayed, begin, stop);
        begin = stop;
    }
}

void optimizer_update(Optimizer *optimizer, float *weights, Gradient gradient, double rate) {
    enum { WEIGHTS_PER_THREAD = 16384 };
    const UpdateRule *rule = &optimizer->rule;
    double clip = rule->clip_norm > 0 ? fmin(rule->clip_norm / (gradient.norm + 1e-6), 1) : 1;
    Update update = {.optimizer = optimizer,
                     .first = optimizer->moments[0],
                     .second = optimizer->moments[1],
                     .gradients = gradient.vector,
                     .unscale = (float)(gradient.factor * clip),
                     .rate = (float)rate,
                     .penalty = (float)rule->weight_decay,
                     .beta1 = (float)rule->momentum};
    update.weights = weights;
    optimizer->updates++;
    if (rule->kind != OPTIMIZER_SGD)
        set_adam(&update, rule, optimizer->updates, rate);
    parallel_for(optimizer->count, WEIGHTS_PER_THREAD, update_range, &update);
}

double schedule_rate(const Schedule *schedule, int64_t done, int64_t steps) {
    if (done < schedule->warmup)
        return schedule->peak * (double)(done + 1) / (double)schedule->warmup;
    if (!schedule->is_cosine)
        return schedule->peak;
    double progress = (double)(done - schedule->warmup) / (double)(steps - schedule->warmup);
    return schedule->peak * (1 + cos(M_PI * progress)) / 2;
}
