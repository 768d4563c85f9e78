// A model as the caller holds it. It never changes, and lasts until its last reference ends.
#pragma once

#include "base/claims.h"
#include "compile/options.h"

struct ampc_model {
    Arena *arena;
    atomic_size_t holders;
    const char *path;                    // for messages
    const Model *ir;                     // typed, and with its functions as they were
    const struct Conversion *conversion; // null unless it was converted
    Claims files;                        // all that it was made from, which saving must spare
    VEC(ampc_port) inputs;
    const ampc_port *outputs;
};

// A handle in a scratch arena.
ampc_model *model_handle_new(const char *path);
// Detaches the handle once its `ir` is whole.
ampc_model *model_for_caller(ampc_model *model);
// The same for a graph that has just been read, and has no types yet.
ampc_model *model_with_graph(ampc_model *model, Model *ir);
ampc_model *model_load(const char *path); // the result is the caller's to release
ampc_port *describe_ports(Arena *arena, const Declaration *declarations, size_t count);
// Ends a reference. Accepts null.
void model_release(ampc_model *model);
// Hands the caller's reference to the arena.
void model_adopt(Arena *arena, ampc_model *model);
// Takes a reference that ends with the arena.
void model_hold(Arena *arena, const ampc_model *model);

// Says so if the model's opset is later than any that ampc knows.
void note_later_opset(const Model *model, const ampc_options *options);

// Each takes from AMPC_POLICY what the options leave open. A trainer takes no p, c or o.
void adopt_environment_for_session(ampc_options *options, const ampc_model *model);
void adopt_environment_for_trainer(ampc_options *options);
