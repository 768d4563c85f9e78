// oneDNN's descriptors and primitives, owned by arenas.
#pragma once

#include <dnnl.h>

#include "runtime/layout.h"

void check_status(dnnl_status_t status, const char *action);
dnnl_engine_t engine_new(Arena *arena);
// They ask for a scratchpad of the caller's, so that threads may share a primitive.
dnnl_primitive_attr_t attributes_new(Arena *arena);

// ---- A tensor's dims, element type and layout.

typedef const_dnnl_memory_desc_t Desc;

Desc desc_of_view(Arena *arena, const View *view);
Desc desc_any(Arena *arena, DType dtype, Shape shape); // leaves the layout to the primitive
Desc desc_copy(Arena *arena, Desc desc);
DType desc_dtype(Desc desc);
Layout desc_layout(Desc desc);

// ---- The implementation that oneDNN chooses for a problem: its primitive descriptor.

typedef const_dnnl_primitive_desc_t Implementation;

// Takes over what a dnnl_*_primitive_desc_create() made; null if that is nothing.
Implementation implementation_adopt(Arena *arena, dnnl_status_t status,
                                    dnnl_primitive_desc_t *made);
// False for null, and for plain C++, which can be hundreds of times slower than generated code.
bool implementation_is_fast(Implementation implementation);
const char *implementation_name(Implementation implementation);        // "brg_matmul:avx2"
Desc implementation_desc(Implementation implementation, int argument); // of a DNNL_ARG_*

// ---- An implementation's generated code.

typedef struct {
    Implementation implementation;
    dnnl_engine_t engine;
    dnnl_primitive_t handle;
} Primitive;

// It has its own copy of the implementation. Free the one given, which can take as much memory as
// all the rest: hundreds of kB.
Primitive primitive_new(Arena *arena, dnnl_engine_t engine, Implementation implementation);

typedef struct {
    int argument; // a DNNL_ARG_*
    const void *data;
} Argument;
enum { MAX_ARGUMENTS = 6 };

void primitive_run(const Primitive *primitive, const Argument *arguments, size_t count,
                   Arena *scratch);
