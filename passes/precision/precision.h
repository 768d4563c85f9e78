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
    CAUSE_SEQUENCE,
    CAUSE_UNKNOWN_OPERATOR,
    CAUSE_RULE,
    CAUSE_POLICY,
    CAUSE_INTERFACE,
    CAUSE_ASKED,
    CAUSE_ALLOW_LIST,
    CAUSE_DENY_LIST,
    CAUSE_SAVES_CAST,
    CAUSE_SAVES_NO_CAST,
    CAUSE_USERS, // a constant takes the precision of the nodes that use it
    CAUSE_SIZE,
    CAUSE_RESCALE, // the node was added to scale a product's operand or result
    CAUSE_TARGET,
    // The protections.
    CAUSE_OVERFLOW,
    CAUSE_UNDERFLOW,
    CAUSE_NEAR_ONE,
    CAUSE_MASK,
    CAUSE_INDEX,
    CAUSE_WIDE_INTEGER,
    CAUSE_NORMALIZATION,
    CAUSE_CANCELLATION,
    CAUSE_LOGARITHM,
    CAUSE_LONG_SUM,
    CAUSE_LOOP_STATE,
    CAUSE_QUANTIZED,
    // Those that were measured on data.
    CAUSE_LARGE_VALUES,
    CAUSE_SMALL_VALUES,
    CAUSE_OUTPUT_ERROR,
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
    Node *node;          // of a SLOT_NODE
    const char *name;    // a SLOT_NODE's type variable; else the value's name before the rewrite
    VEC(Use *) uses;     // the tensors that it reads
    VEC(Value *) values; // and those that it defines
    bool is_channel;     // carries one value across a subgraph's boundary
    bool sets_attribute; // the node states this type in its result attribute

    bool is_half;
    bool is_forced;  // by the user, whom no protection overrides
    bool stays_half; // a weight that is stored in half even if its users move to fp32
    Cause cause;
    const char *detail; // what the cause applies to; may be null
    Cause overridden;   // a protection that the user set aside
} Slot;

typedef struct {
    Node *node;
    const char *output; // the name of its first output before the rewrite
    Slot **uses;        // by input; null where it is not fp32
    VEC(Slot *) slots;
    int exponents[2]; // of the powers of two that scale a product's factors; see rescale.h
} PlannedNode;

typedef struct {
    Arena *arena;
    Model *model;
    Policy policy;
    DType from; // the type of its slots' tensors, which is fp32 but for widening
    VEC(Slot *) slots;
    VEC(PlannedNode *) order; // a subgraph's nodes follow their owner
    PlannedNode *nodes;       // by node id
    Slot **definitions;       // by value id; null where it is not fp32
    const uint8_t *masks;     // by value id; see target.h. Null unless the target wants them whole
    size_t mask_count;
} Plan;

// A plan with every slot of the model, in which only legality is decided.
Plan *plan_new(Arena *arena, Model *model, const Policy *policy);
// The same for tensors of another type than fp32, which are to get the policy's `half`.
Plan *plan_between(Arena *arena, Model *model, DType from, const Policy *policy);
// Decides whatever is open, and lets the policy's rules override the rest.
void plan_decide(Plan *plan, Progress *progress);
// Its two halves, between which measurements come in. The first takes in the rules, the lists and
// the protections; the second settles the follow nodes and the weights.
void plan_constrain(Plan *plan, Progress *progress);
void plan_settle(Plan *plan);
// The same decisions for a clone of the model. Its slots have the same ids.
Plan *plan_copy(Arena *arena, const Plan *plan);
// Before deciding: gives each node what a saved plan decided for its source, and why. Follow nodes
// stay open, since their neighbours may differ, and a product that it would rescale stays in fp32.
// Does nothing if `saved` is null.
void plan_inherit(Plan *plan, const Plan *saved);

// For each of the policy's rules, whether it matches a node.
const bool *match_rules(Arena *arena, const Plan *plan);

typedef VEC(const char *) Sentences;
// For a settled plan: a sentence on each of its policy's rules that could not take effect.
Sentences idle_rules(const Plan *plan);

// Whether applying the plan would leave the model as it is.
bool plan_is_empty(const Plan *plan);

typedef struct {
    size_t count;                      // that were added
    VEC(Node *) widenings, narrowings; // the first with the model's own that now read half
} Casts;
// The lists are in the plan's arena.
Casts plan_apply(const Plan *plan);

// For a file: hides the nodes at which onnxruntime's optimiser would break the valid model. Returns
// the model as it was, which is a clone if anything changed.
const Model *avoid_onnxruntime_bugs(Model *model, const Casts *casts);
// The same for weights that are listed as inputs. Returns whether it took them off the list.
bool unlist_half_weights(Model *model);

// Makes fp32 of the model's tensors of the policy's `widened` types, and leaves in that set the
// types that there were. Inputs and outputs change only if the policy gives them another type.
void pass_widen(Model *model, Policy *policy);

// The oldest opset, from the model's on, in which all that the policy wants in half can be.
int64_t opset_needed_for(const Model *model, const Policy *policy);

static inline Slot *plan_use_slot(const Plan *plan, const Use *use) {
    return plan->nodes[use->node->id].uses[use_index(use)];
}

static inline bool slot_can_be_half(const Slot *slot) {
    return slot->cause != CAUSE_ILLEGAL && slot->cause != CAUSE_UNKNOWN_OPERATOR;
}

// The float type that a converted node works in: a half type if it has any, else fp32, else none.
DType node_precision(const Node *node);
