// What the executor asks of a library of fast kernels. runtime/dnnl implements it with oneDNN.
#pragma once

#include "ops/op.h"

// Holds what outlives a plan: the engine, and the weights, each packed once per layout.
typedef struct Backend Backend;

// One node's kernel for fixed shapes. It is immutable, and ends with the arena it was made in.
typedef struct Kernel {
    const char *name; // for the profile, such as "onednn brg_matmul:avx2"
    size_t scratch_size;
    // Inputs that the kernel has a copy of. The executor passes no data for them.
    InputSet packed_inputs;
    // The scratch is aligned to BUFFER_ALIGNMENT.
    void (*run)(const struct Kernel *kernel, const OpCall *call, void *scratch);
} Kernel;

Backend *backend_new(Arena *arena);

// The inputs of this node that the backend wants to get as half constants, not widened. Should it
// decline the node after all, the executor widens them for the portable kernel.
InputSet backend_half_weights(const Node *node);

// A kernel, or null to leave the node to its portable one. The call has passed the shape rule, and
// has data only where the shape rule may read it. An input whose value has an initializer and is
// no graph input is constant, and may be packed from that literal.
const Kernel *backend_kernel(Backend *backend, Arena *arena, const OpCall *call);
