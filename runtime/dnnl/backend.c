// The backend on oneDNN. It takes all that multiplies; docs/backends.md says how.
#include "ops/fused/conv.h"
#include "runtime/dnnl/kernels.h"

enum { CACHED_PRODUCTS = 256 };

static void *open_library(Arena *arena) {
    Library *library = NEW(arena, Library);
    *library = (Library){arena, engine_new(arena)};
    library->products = cache_new(arena_new(arena), 1, CACHED_PRODUCTS);
    return library;
}

static bool prepare(const KernelRequest *request) {
    pack_matrix(request);
    return op_has(request->node, OP_MULTIPLIES);
}

// Padding makes a tensor somewhat larger, and oneDNN counts in 32 bits.
static bool has_huge_tensor(const OpCall *call) {
    for (size_t i = 0; i < call->input_count; i++)
        if (call->in[i] && tensor_count(call->in[i]) > INT32_MAX / 2)
            return true;
    return call->out[0] && tensor_count(call->out[0]) > INT32_MAX / 2;
}

static const Kernel *make_kernel(const KernelRequest *request) {
    if (!op_has(request->node, OP_MULTIPLIES) || has_huge_tensor(request->call))
        return NULL;
    if (!is_convolution(request->node))
        return product_kernel(request);
    if (request->arithmetic == DTYPE_F32)
        return conv_kernel(request);
    // No later backend multiplies halves, so the reference kernel goes by taps with our products.
    ConvTask task = conv_task_of(request->call);
    const Kernel *kernel = conv_suits_taps(&task) ? NULL : conv_kernel(request);
    return kernel ? kernel : product_kernel(request);
}

const Backend ONEDNN_BACKEND = {open_library, prepare, make_kernel};
