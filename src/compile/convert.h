// From a model and options to the model in mixed precision.
#pragma once

#include "base/json.h"
#include "compile/model.h"
#include "passes/precision/out_of_range.h"

typedef struct Conversion {
    const ampc_model *source;
    Plan *plan;
    const Model *to_run;
    size_t casts, inlined_calls;
    bool is_reshaped;    // by a step before the plan, such as raising the opset
    int64_t tied;        // elements of embeddings that are no longer stored twice
    size_t target_saves; // about how many casts the target onnxruntime would do without
    Sentences idle_rules;
    OutOfRangeList out_of_range;
    json_t *accuracy, *probe;   // what measuring found on data, or on made-up inputs; may be null
    const char *why_not_probed; // null unless the probe was skipped
} Conversion;

// Settles a copy of the conversion's constrained plan by running the model, as calibrate() and
// probe() do. It puts that plan and its findings in the conversion, or leaves that as it was.
typedef void Measurer(Conversion *conversion, const ampc_options *options);

// The result is the caller's to release. The measurer may be null.
ampc_model *model_convert(const ampc_model *model, const ampc_options *options, Measurer *measure);
// For each of the options' rules, whether converting would find a node for it.
const bool *matching_rules(Arena *arena, const ampc_model *model, const ampc_options *options);
// The plan and the data that the options name.
void conversion_claim_inputs(Claims *claims, const Model *model, const ampc_options *options);

// The decisions of the options' saved plan, for training to inherit. Its model is not rescaled, so
// the nodes have the ids that model_working_copy() gives them.
const Plan *plan_for_training(Arena *arena, const ampc_model *source, const ampc_options *options);

// Fails under "refuse-half" if the model holds fp16, and notes each "block-node" and "keep-io"
// that names nothing.
void drop_in_check(const Model *model, const ampc_options *options);
// Fails if the model was only loaded.
const Conversion *conversion_of(const ampc_model *model);

// A model's `ir` is what its file holds. This lacks what converting added for onnxruntime alone.
const Model *model_to_run(const ampc_model *model);
