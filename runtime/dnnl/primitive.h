// oneDNN's descriptors and primitives, owned by arenas.
#pragma once

#include <dnnl.h>

#include "runtime/backend.h"

struct Backend {
    Arena *arena;
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes; // ask for a user scratchpad, so that kernels are immutable
    Map packed;                       // see weights.h
};

// The state of making one kernel.
typedef struct {
    Backend *backend;
    Arena *arena;
    const OpCall *call;
    size_t scratch_size;
    InputSet packed_inputs;
} Builder;

// Sets aside part of the kernel's scratch, and returns its offset.
size_t reserve_scratch(Builder *builder, size_t size);

void check_status(dnnl_status_t status, const char *action);

// ---- A tensor's dims, element type and layout.

typedef const_dnnl_memory_desc_t Desc;

Desc desc_strided(Arena *arena, DType dtype, Shape shape, const int64_t *strides);
Desc desc_dense(Arena *arena, DType dtype, Shape shape);
Desc desc_any(Arena *arena, DType dtype, Shape shape); // leaves the layout to the primitive
Desc desc_copy(Arena *arena, Desc desc);
DType desc_dtype(Desc desc);

// ---- The implementation that oneDNN offers for a problem.

typedef const_dnnl_primitive_desc_t Offer;

// Takes over what a dnnl_*_primitive_desc_create() made. Returns null if that is nothing, or an
// implementation in plain C++, which can be hundreds of times slower than the portable kernel.
Offer offer_accept(Builder *builder, dnnl_status_t status, dnnl_primitive_desc_t *made);

const char *offer_name(Offer offer);        // such as "brg_matmul:avx2"
Desc offer_desc(Offer offer, int argument); // of a DNNL_ARG_*

// ---- An implementation's generated code.

typedef struct {
    Offer offer;
    dnnl_engine_t engine;
    dnnl_primitive_t handle;
    size_t scratch_at;
} Primitive;

Primitive primitive_new(Builder *builder, Offer offer);

typedef struct {
    int argument; // a DNNL_ARG_*
    const void *data;
} Argument;
enum { MAX_ARGUMENTS = 6 };

// `scratch` is the whole kernel's.
void primitive_run(const Primitive *primitive, const Argument *arguments, size_t count,
                   void *scratch);
