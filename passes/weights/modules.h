// The modules that a model had in its framework, as paths such as "encoder.layer.0.output". They
// survive in a node's metadata, in its name, or in the names of its weights.
#pragma once

#include "ir/ir.h"

// Empty for the outermost module, and where nothing tells.
const char *module_of_node(Arena *arena, const Node *node);

// Whether a weight's name is a path, and not one that an exporter made up or that has no module.
bool is_path(const char *name);
// Empty if it has one part.
const char *path_parent(Arena *arena, const char *path);
// Whether it lies below the module, which is not empty.
bool path_is_in(const char *path, const char *module);
// With '#' for each number that is a whole part: the place in any one of a list of layers.
const char *path_without_numbers(Arena *arena, const char *path);

// PyTorch's older exporter leaves out of a node's name the modules whose forward() was not called.
// A weight that kept its name shows which those are.
typedef struct {
    Arena *arena;
    Map whole_paths;
} Corrections;
void learn_correction(Corrections *corrections, const char *of_node, const char *of_weight);
const char *corrected(const Corrections *corrections, const char *module);
