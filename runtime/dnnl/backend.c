#include "runtime/backend.h"

struct Backend {
    Arena *arena;
};

Backend *backend_new(Arena *arena) {
    Backend *backend = NEW(arena, Backend);
    backend->arena = arena;
    return backend;
}

InputSet backend_half_weights(const Node *node) {
    (void)node;
    return 0;
}

const Kernel *backend_kernel(Backend *backend, Arena *arena, const OpCall *call) {
    (void)backend, (void)arena, (void)call;
    return NULL;
}
