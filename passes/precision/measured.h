// What measurements on data may do to a plan, between plan_constrain() and plan_settle(). All of it
// moves toward fp32, and none of it overrides the user.
#pragma once

#include "passes/precision/precision.h"

// ---- Ranges

enum { EXPONENTS = 256, EXPONENT_BIAS = 127 };

// The magnitudes that a float tensor took, over any number of runs.
typedef struct {
    float largest;     // of the finite ones
    float smallest;    // of those that are not zero; 0 if there were none
    float lowest_peak; // the least `largest` of any one run that was not all zeros
    uint64_t zeros;
    // The others, by fp32's biased exponent. The last counts infinities and NaN.
    uint64_t exponents[EXPONENTS];
} Range;

typedef struct {
    float largest, smallest_normal, smallest, rounding_error;
} HalfLimits;

static inline HalfLimits half_limits(DType half) {
    return half == DTYPE_BF16 ? (HalfLimits){0x1.fep127f, 0x1p-126f, 0x1p-133f, 0x1p-8f}
                              : (HalfLimits){65504, 0x1p-14f, 0x1p-24f, 0x1p-11f};
}

// Unseen data may be this many times larger than all that was seen.
enum { HEADROOM = 4 };

typedef struct {
    Arena *arena;
    Range **of; // by value id; null for what is no float or never ran
    size_t count;
} Ranges;

// Null if the value has no range, as one that was added since has not.
const Range *range_of(const Ranges *ranges, const Value *value);
// CAUSE_LARGE_VALUES or CAUSE_SMALL_VALUES if half cannot hold the tensor as a whole; else none.
Cause range_misfit(const Range *range, DType half);
// Keeps in fp32 the nodes around each tensor that half cannot hold.
void protect_ranges(Plan *plan, const Ranges *ranges);

// ---- Promotions

// Marks the weights that the plan would now store in half, so that moving their users' arithmetic
// to fp32 does not make the model larger.
void pin_half_weights(Plan *plan);

typedef VEC(uint32_t) SlotIds;

// One step toward fp32: a node's arithmetic, or the weights that it reads. Since it names slots by
// id, it fits every copy of the plan.
typedef struct Promotion {
    const Node *node;
    SlotIds slots;
    bool is_weights;
    int64_t elements; // of those weights
    // Weights so few that they go along with their arithmetic. A node that is sensitive to one
    // rounding will be to the other on some data.
    bool is_negligible;
    struct Promotion *arithmetic; // that weights need first, lest they be cast; may be null
    double cost;                  // what is given up, as a share of the whole conversion's gain
} Promotion;
typedef VEC(Promotion *) Promotions;

// Every step that is open to the plan, in the order of the nodes.
Promotions plan_promotions(Arena *arena, const Plan *plan);
void plan_promote(Plan *plan, const Promotion *promotion, const char *detail);

// Whether the user asked for this slot to be half.
bool slot_is_demanded(const Slot *slot);
// Settles the plan with nothing in half but the slots that are marked, by id.
void plan_isolate(Plan *plan, const bool *is_half);
