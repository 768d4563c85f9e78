// The passes that prepare a model. Each file opens with what its pass needs and what it leaves.
#pragma once

#include "ops/op.h"

// Replaces every call of a local function with its body, and returns how many there were.
size_t pass_inline(Model *model);

// Finds each node's schema and definition and each value's type, and rejects an invalid model.
void pass_infer(Model *model);

// Rewrites the model for a newer opset of the standard domain, with the same results.
void pass_raise_opset(Model *model, int64_t opset);
// The same for the opset that the kernels know, unless the model's is later still.
void pass_raise_to_newest(Model *model);
// To at least that version. Initializers that IR version 3 had to list as inputs stay constant.
void pass_raise_ir_version(Model *model, int64_t version);

// Drops the declared shapes that contradict the graph, and returns whether there were any.
bool pass_drop_stale_shapes(Model *model);

// Makes one operator of each spelled-out LayerNorm and tanh GELU, for onnxruntime. The norms need:
enum { FIRST_OPSET_WITH_LAYER_NORM = 17 };
void pass_join(Model *model);
typedef struct {
    size_t norms, gelus;
} Joints;
Joints count_joints(const Model *model);

// Takes the table of words out of each fused embedding that cannot have this half type.
void pass_gather_words(Model *model, DType half);

// Stores an embedding once that the model has twice, and returns the elements that this saves.
int64_t pass_tie_weights(Model *model, bool for_onnxruntime);

// ---- For the runtime. compile/pipeline.c has their order.

// Makes constants of the inputs that are only weights listed as inputs.
void pass_freeze_defaults(Model *model);

// Replaces onnxruntime's operators with standard ones.
void pass_expand(Model *model);

// Computes what depends on constants alone, and removes dead code.
void pass_fold(Model *model);
// The same for what only rearranges or converts a constant, so that all arithmetic can be watched.
void pass_fold_weights(Model *model);

// Lets kernels multiply by quantised weights without first rounding each to a half type.
void pass_skip_code_rounding(Model *model);

// Makes a product by the transpose of a weight read that weight, before folding would copy it.
void pass_absorb_transposes(Model *model);

// Each includes those before it.
typedef enum {
    FUSE_BIASES,     // all that has a gradient: norms, attention, the channels last, and a bias
    FUSE_EPILOGUES,  // whole epilogues
    FUSE_CHAINS,     // chains of elementwise operators
    FUSE_EXPANSIONS, // pairs of convolutions, which pays only where they multiply fp32
} Fusions;
// Joins nodes that run faster as one.
void pass_fuse(Model *model, Fusions fusions);
// Computes only the first or the last position where no other is read.
void pass_select_early(Model *model);
// Joins an Add with the products that it adds. For training, after the types are lowered.
void pass_fuse_sums(Model *model);

// What becomes of a tensor between two nodes that the model has in a half type.
typedef enum {
    HALVES_WIDENED, // it stays fp32, and is not rounded
    HALVES_ROUNDED, // it is computed in fp32 and then rounded by a Cast, where both can be watched
    HALVES_STORED,  // the kernels write and read it in half
} HalfStorage;
// Gives every kernel types that it takes. With `multiplies_halves`, marks the half products as
// that.
void pass_lower_types(Model *model, HalfStorage storage, bool multiplies_halves,
                      bool packs_weights);
// Its steps before and after widening, for HALVES_STORED.
void move_casts(Model *model);
void absorb_casts(Model *model);
// Whether some node's products have it for a factor.
bool value_is_multiplied(const Value *value);

// Makes one node of all the arithmetic that gives a shape.
void pass_collapse_sizes(Model *model);

// Computes once what the graph computes twice.
void pass_merge_duplicates(Model *model);

// Lets a decoder's cache grow in place, and attention read repeated heads without a copy.
void pass_expose_caches(Model *model);

// Cuts one of the graph's outputs down to its last position, and spares the work for the others.
void pass_keep_last_position(Model *model, size_t output);

void pass_remove_dead_code(Model *model);
