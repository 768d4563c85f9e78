// The precision pass. Deciding makes a plan and changes nothing; applying rewrites the model.
//
// Needs: a typed model without function calls.
// Leaves: a typed model in which every fp32 tensor that the plan names is half, with casts between.
#pragma once

#include "base/progress.h"
#include "passes/precision/policy.h"

typedef enum {
    CAUSE_NONE, // not decided yet
    CAUSE_ILLEGAL,
    CAUSE_UNKNOWN_OPERATOR,
    CAUSE_RULE,
    CAUSE_POLICY,
    CAUSE_INTERFACE,
    CAUSE_ALLOW_LIST,
    CAUSE_DENY_LIST,
    CAUSE_SAVES_CAST,
    CAUSE_SAVES_NO_CAST,
    CAUSE_USERS, // a constant takes the precision of the nodes that use it
    CAUSE_SIZE,
    // The protections.
    CAUSE_OVERFLOW,
    CAUSE_UNDERFLOW,
    CAUSE_NEAR_ONE,
    CAUSE_MASK,
    CAUSE_INDEX,
    CAUSE_WIDE_INTEGER,
    CAUSE_NORMALIZATION,
    CAUSE_COUNT,
} Cause;

static inline bool cause_is_protection(Cause cause) {
    return cause >= CAUSE_OVERFLOW;
}

const char *cause_name(Cause cause); // as in a plan file
const char *cause_text(Cause cause); // for people

typedef enum { SLOT_NODE, SLOT_WEIGHT, SLOT_INPUT, SLOT_OUTPUT } SlotKind;

// The unit of decision: fp32 tensors that must keep one type. That is a type variable of a node,
// a value carried through a subgraph, a stored constant, or an input or output of the model.
typedef struct {
    uint32_t id; // dense
    SlotKind kind;
    Node *node;           // of a SLOT_NODE
    const char *variable; // of a SLOT_NODE
    Value *value;         // of the other kinds
    bool sets_attribute;  // the node states this type in its result attribute
    bool is_half;
    Cause cause;
    const char *detail; // what the cause applies to; may be null
    Cause overridden;   // a protection that the user's rule set aside
} Slot;

typedef struct {
    Arena *arena;
    Model *model;
    Policy policy;
    VEC(Slot *) slots; // a node's are adjacent
    // Null wherever the tensor is not fp32.
    Slot **definitions; // by value id
    Slot ***uses;       // by node id, then input
    size_t *first_slot; // by node id: where its slots start, if it has any
} Plan;

// A plan with every slot of the model, in which only legality is decided.
Plan *plan_new(Arena *arena, Model *model, const Policy *policy);
// Decides whatever is open, and lets the policy's rules override the rest.
void plan_decide(Plan *plan, Progress *progress);

typedef struct {
    size_t casts;   // added to the graph
    bool unchanged; // the model is as it was
} Rewritten;

Rewritten plan_apply(const Plan *plan);

// The oldest opset, from the model's on, in which all its allow-listed operators take the type.
int64_t opset_needed_for(const Model *model, DType half);

// The node's `i`th slot; null past the last.
Slot *plan_node_slot(const Plan *plan, const Node *node, size_t i);

static inline Slot *plan_use_slot(const Plan *plan, const Use *use) {
    return plan->uses[use->node->id][use_index(use)];
}
