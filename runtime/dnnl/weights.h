// Constant weights, held once for all shapes, in the element type that the model gives them.
#pragma once

#include "runtime/dnnl/layout.h"

typedef struct {
    DType dtype;
    Desc desc; // has their layout, and the type in which their first user wanted them
    Layout layout;
    const void *data;
} Packed;

// Whether the input is a constant that can be packed.
bool input_is_weight(const OpCall *call, size_t input);

// The input's packed copy, or null. `plain` says how the kernel sees the model's elements.
const Packed *weights_find(const Builder *builder, size_t input, Desc plain);
// The same, packed in the layout of `wanted` if there is no copy yet. The executor will pass no
// data for the input.
const Packed *weights_pack(Builder *builder, size_t input, Desc plain, Desc wanted);
