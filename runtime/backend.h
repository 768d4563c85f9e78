// What the executor asks of a source of fast kernels. It asks each backend in turn, and ends at the
// operator's reference kernel. No two threads are inside these functions at once.
#pragma once

#include "ops/op.h"
#include "runtime/weights.h"

// One node's kernel for fixed shapes. Threads may share it, and it ends with the request's arena.
typedef struct Kernel {
    const char *name; // for the profile. It starts with the backend's: "onednn brg_matmul:avx2"
    // Inputs that the kernel has a packed copy of. The executor passes no data for them.
    InputSet packed_inputs;
    void (*run)(const struct Kernel *kernel, const OpCall *call);
} Kernel;

typedef struct {
    void *state; // the backend's
    Arena *arena;
    const Node *node;
    DType arithmetic;       // fp32, or the node's half type if this CPU has kernels for that
    PackedWeights *weights; // null if constants are to be read where they lie
    // It has passed the shape rule, and has data only where that may read it. No factor is empty.
    const OpCall *call;
    bool lengths_vary; // so a backend that generates code for each size should share it among sizes
} KernelRequest;

typedef struct {
    // Makes the state, which ends with the arena and after every kernel. May be null.
    void *(*open)(Arena *arena);
    // Before any shape is known, so without a call: whether the node is the backend's. If it is,
    // its constant weights are packed now, as far as that needs no shapes. A node that is no
    // backend's gets the reference kernel unasked.
    bool (*prepare)(const KernelRequest *request);
    // Null leaves the call to the next backend.
    const Kernel *(*kernel)(const KernelRequest *request);
    // Whether it can pack quantised weights as codes. If not, it is not to pack them at all.
    bool packs_codes;
} Backend;

extern const Backend ONEDNN_BACKEND;
// ampc's own tuned kernels, and the same for only the work at which they beat oneDNN's.
extern const Backend CPU_BACKEND, CPU_BACKEND_WHERE_FASTER;
