#include "runtime/optim/scaler.h"

#include <math.h>

Scaler scaler_new(ScaleRule rule) {
    return (Scaler){rule, (float)rule.initial};
}

void scaler_adjust(Scaler *scaler, bool is_finite) {
    const ScaleRule *rule = &scaler->rule;
    bool was_at_minimum = scaler->scale <= (float)rule->minimum;
    scaler->overflowed = !is_finite;
    scaler->stuck_steps = !is_finite && was_at_minimum ? scaler->stuck_steps + 1 : 0;
    if (!is_finite) {
        scaler->scale =
            (float)fmax(scaler->scale / rule->factor, fmin(rule->minimum, scaler->scale));
        scaler->good_steps = 0;
    } else if (++scaler->good_steps >= rule->period) {
        scaler->scale = (float)fmin(scaler->scale * rule->factor, rule->maximum);
        scaler->good_steps = 0;
    }
}

bool scaler_may_go_lower(const Scaler *scaler) {
    return scaler_is_dynamic(scaler) && scaler->scale <= (float)scaler->rule.minimum &&
           scaler->scale > (float)scaler->rule.lowest;
}

void scaler_go_lower(Scaler *scaler) {
    const ScaleRule *rule = &scaler->rule;
    *scaler = (Scaler){*rule, (float)fmax(scaler->scale / rule->factor, rule->lowest),
                       .overflowed = true};
}

bool scaler_is_stuck(const Scaler *scaler) {
    // A dynamic scale has overflowed all the way down already.
    enum { DYNAMIC_PATIENCE = 3, FIXED_PATIENCE = 10 };
    return scaler->stuck_steps >= (scaler_is_dynamic(scaler) ? DYNAMIC_PATIENCE : FIXED_PATIENCE);
}
