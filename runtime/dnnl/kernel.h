// A kernel made of one primitive, and of what brings the node's tensors into the types and layouts
// that the primitive wants.
#pragma once

#include "runtime/dnnl/primitive.h"

// Makes one of the node's inputs an argument of the primitive. An omitted input is left out.
typedef struct {
    int argument; // a DNNL_ARG_*; 0 ends a list
    size_t input;
    Desc plain; // how the input's elements lie; null if the offer describes just that
    bool packs; // if the input is constant. Half inputs always are packed
} Binding;

typedef struct {
    float low, high;
} Domain;

// Numbers whose cubes and sums of squares are finite.
#define MODERATE ((Domain){-1e12F, 1e12F})

typedef struct {
    Offer offer; // may be null
    Binding inputs[MAX_ARGUMENTS];
    Desc plain_result; // null if the offer describes just that; what the offer has more is cut off
    // If set, a run goes to the portable kernel when input 0 holds a NaN or is out of this range.
    Domain domain;
    void (*finish)(const OpCall *call); // runs last, if set
} Recipe;

// Null if the offer is.
const Kernel *kernel_new(Builder *builder, const Recipe *recipe);

// ---- The families of primitives. Each may decline. They see only calls whose tensors are not
// empty, have fewer than 2^31 elements, and are fp32, but for half weights.

const Kernel *matmul_kernel(Builder *builder);
const Kernel *gemm_kernel(Builder *builder);
const Kernel *conv_kernel(Builder *builder);
const Kernel *pool_kernel(Builder *builder);
const Kernel *softmax_kernel(Builder *builder);
const Kernel *layer_norm_kernel(Builder *builder);
const Kernel *group_norm_kernel(Builder *builder);
const Kernel *activation_kernel(Builder *builder);
// Its tensors may also be half.
const Kernel *training_conv_kernel(Builder *builder);

// Below this many simple operations, the portable kernel is done before oneDNN has started.
enum { LEAST_WORK = 4096 };
