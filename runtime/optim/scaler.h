// The loss scale, and the rule by which it follows the gradients.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A scale that never changes has a minimum and a maximum equal to itself.
typedef struct {
    double initial, minimum, maximum, factor;
    int64_t period;
    double lowest; // at most the minimum: how far it may fall where that is known to cure overflow
} ScaleRule;

#define DEFAULT_SCALE_RULE ((ScaleRule){0x1p16, 1, 0x1p24, 2, 2000, 0x1p-24})

typedef struct {
    ScaleRule rule;
    float scale;
    int64_t good_steps;  // since the last overflow or full period
    int64_t stuck_steps; // overflows in a row at the minimum
    bool overflowed;     // in the last step
} Scaler;

Scaler scaler_new(ScaleRule rule);
void scaler_adjust(Scaler *scaler, bool is_finite);

static inline bool scaler_is_dynamic(const Scaler *scaler) {
    return scaler->rule.minimum < scaler->rule.maximum;
}

// Whether only scaler_go_lower() can lower the scale now. That takes the place of an adjustment.
bool scaler_may_go_lower(const Scaler *scaler);
void scaler_go_lower(Scaler *scaler);

// Whether overflow has lasted so long at the minimum that it will not pass.
bool scaler_is_stuck(const Scaler *scaler);
