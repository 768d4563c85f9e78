// A discrete decision, such as a TopK's order or a rounded duration, tips over at a near tie in any
// precision, and made-up inputs are full of ties. So a run can be made to follow the reference's
// decisions, wherever it agrees on what they are made from. The error that is left is the smooth
// part, which precision can fix.
#pragma once

#include "measure/strict_model.h"

typedef struct Decisions Decisions;

// The watcher fills the decisions in during one run of the reference.
typedef enum { ALL_DECISIONS, QUANTIZERS_ALONE } DecisionKinds;
Decisions *decisions_new(Arena *arena, const StrictModel *reference, DecisionKinds kinds);
Watcher decisions_recorder(Decisions *decisions);

typedef struct {
    const Node *first_tipped; // of the reference's source; null if all fell the same way
    bool is_lost;             // one gave a result of another shape, so it could not be followed
} Ties;

// A watcher for a run of any model that was cloned from the reference's source. A decision whose
// operand is within the tolerance gets the reference's results. The decisions may be null.
Watcher ties_replay(Arena *arena, const Decisions *decisions, double tolerance, Ties *ties);
