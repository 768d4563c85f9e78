// What the user asks of the precision pass.
#pragma once

#include "ops/op.h"

typedef struct {
    PrecisionClass precision;
    bool names_nodes; // the pattern is for a node's name or first output, not an operator type
    const char *pattern;
    bool is_literal; // the pattern is no glob, and need not match anything
} Rule;

typedef VEC(const char *) Patterns;

typedef enum { TARGET_PORTABLE, TARGET_ONNXRUNTIME } Target;
extern const char *const TARGET_NAMES[]; // which end in null

typedef struct {
    DType half;
    bool half_is_stated; // so that naming both half types is an error
    bool half_parameters, half_compute, half_results;
    bool widens; // the model's half tensors become fp32, and none are made
    Target target;
    DTypeSet widened; // the model's own half types that are made fp32 before a plan is
    VEC(Rule) rules;
    Patterns half_inputs, half_outputs;
    bool half_interface;   // every fp32 input and output becomes half,
    Patterns kept_in_fp32; // but for those of these names
    bool is_for_running;   // and not for a file, so callers feed the types that the model declares
} Policy;

#define DEFAULT_POLICY ((Policy){.half = DTYPE_F16, .half_parameters = true, .half_compute = true})

// Each parses a flag's value, and fails with STATUS_USAGE.
void policy_set_dtype(Policy *policy, const char *text);
void policy_set_types(Arena *arena, Policy *policy, const char *text); // "p=f16,c=f16,o=f32"
void policy_add_rules(Arena *arena, Policy *policy, PrecisionClass precision, const char *text);
void patterns_add(Arena *arena, Patterns *patterns, const char *text);

// Whether it puts anything in half.
bool policy_wants_half(const Policy *policy);
// Those of a model's half types that it does not leave as they are.
DTypeSet policy_halves_to_widen(const Policy *policy);
// Fails if it both widens and asks for something in half.
void policy_check(const Policy *policy);

static inline const char *policy_dtype_name(const Policy *policy) {
    return dtype_name(policy->widens ? DTYPE_F32 : policy->half);
}

const char *policy_types_text(Arena *arena, const Policy *policy);
const char *rule_text(Arena *arena, const Rule *rule); // "--deny node:head*"

// The policy without its rules and globs, and so without pointers.
static inline Policy policy_types_alone(const Policy *policy) {
    return (Policy){policy->half,         policy->half_is_stated, policy->half_parameters,
                    policy->half_compute, policy->half_results,   policy->widens,
                    policy->target,       policy->widened};
}
