// What the target onnxruntime changes: the operators that its CUDA provider computes well in half,
// and the attention masks that its optimisers must find whole. docs/onnxruntime.md has the sources.
#pragma once

#include "passes/precision/precision.h"
#include "passes/weights/layers.h"

// ---- target.c

// Whether onnxruntime's kernel takes this half type, and sums in fp32.
bool onnxruntime_sums_in_fp32(const Node *node, DType half);
// Whether the plan's target lets this node of the deny list be half.
bool target_allows(const Plan *plan, const Node *node);
// Comes before the lists. Such a node is half behind a learned layer; raw data may be anything.
void apply_target(Plan *plan, const Layers *layers);

// ---- masks.c

// By value id: how many huge negative fills it may hold the sum of, if those only ever hide scores
// from a softmax; else 0.
const uint8_t *find_masks(Arena *arena, const Model *model);
// By input, for any target: whether callers may feed a fill in it that half would turn into NaN.
const bool *find_fed_masks(Arena *arena, const Plan *plan);
// A lower fill becomes this, which hides a score as well.
float fill_for(DType half);
// The elements of a mask's constant, with that fill.
const Literal *with_narrow_fill(Arena *arena, const Literal *literal, DType half);

static inline bool is_mask(const Plan *plan, const Value *value) {
    return plan->masks && value && value->id < plan->mask_count && plan->masks[value->id];
}

// Before the protections: the arithmetic on masks is half.
void choose_masks(Plan *plan);
// After them: so is that on the zeros and ones that masks are made from.
void choose_mask_sources(Plan *plan);
// Before settling: where a mask is made in fp32 after all, it has its own fill, and stays in fp32.
void reconcile_masks(Plan *plan);
