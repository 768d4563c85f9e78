// From a model and options to the model in mixed precision.
#pragma once

#include "base/json.h"
#include "compile/model.h"
#include "passes/precision/precision.h"

typedef struct Conversion {
    const ampc_model *source;
    const Plan *plan;
    const Model *to_run;
    size_t casts, inlined_calls;
    json_t *accuracy; // null unless it was calibrated
} Conversion;

// Settles a plan on the options' data, as calibrate() does.
typedef json_t *Calibrator(Plan *plan, const ampc_options *options);

// The result is the caller's to release. The calibrator is called only if the options have data.
ampc_model *model_convert(const ampc_model *model, const ampc_options *options,
                          Calibrator *calibrate);
// The plan and the data that the options name.
void conversion_claim_inputs(Claims *claims, const Model *model, const ampc_options *options);

// Its first two steps. The plan is not applied, and its model's nodes have the ids that
// model_working_copy() gives them. It keeps nothing that points into the options. Without a
// calibrator, the options' data is ignored.
void check_conversion_options(const ampc_options *options);
Conversion conversion_plan(Arena *arena, const ampc_model *source, const ampc_options *options,
                           Calibrator *calibrate);

// Fails under "refuse-half" if the model holds fp16, and notes each "block-node" and "keep-io"
// that names nothing.
void drop_in_check(const Model *model, const ampc_options *options);
// Fails if the model was only loaded.
const Conversion *conversion_of(const ampc_model *model);

// A model's `ir` is what its file holds. This lacks what converting added for onnxruntime alone.
const Model *model_to_run(const ampc_model *model);
