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

typedef struct {
    DType half;
    bool half_is_stated; // so that naming both half types is an error
    bool half_parameters, half_compute, half_results;
    VEC(Rule) rules;
    Patterns half_inputs, half_outputs;
    bool half_interface;   // every fp32 input and output becomes half,
    Patterns kept_in_fp32; // but for those of these names
} Policy;

#define DEFAULT_POLICY ((Policy){.half = DTYPE_F16, .half_parameters = true, .half_compute = true})

// Each parses a flag's value, and fails with STATUS_USAGE.
void policy_set_dtype(Policy *policy, const char *text);
void policy_set_types(Arena *arena, Policy *policy, const char *text); // "p=f16,c=f16,o=f32"
void policy_add_rules(Arena *arena, Policy *policy, PrecisionClass precision, const char *text);
void patterns_add(Arena *arena, Patterns *patterns, const char *text);

const char *policy_types_text(Arena *arena, const Policy *policy);
const char *rule_text(Arena *arena, const Rule *rule); // "--deny node:head*"

// The policy without its rules and globs, and so without pointers.
static inline Policy policy_types_alone(const Policy *policy) {
    return (Policy){policy->half, policy->half_is_stated, policy->half_parameters,
                    policy->half_compute, policy->half_results};
}
