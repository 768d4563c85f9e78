#include "runtime/optim/overflow.h"

#include "runtime/optim/vectors.h"

static Finiteness input_finiteness(const Value *value, const Tensor *tensors) {
    if (!value || !dtype_in(value->type.dtype, FLOATS))
        return ALL_FINITE;
    Tensor tensor = tensors[value->id];
    Arena *scratch = scratch_arena();
    if (!tensor.data && value->initializer)
        tensor.data = (void *)literal_elements(scratch, value->initializer);
    Finiteness finiteness = tensor.data ? tensor_finiteness(&tensor) : ALL_FINITE;
    arena_free(scratch);
    return finiteness;
}

static bool stems_from_an_input(const Node *node, const Tensor *tensors, Finiteness result) {
    for (size_t i = 0; i < node->input_count; i++)
        if (input_finiteness(node_input(node, i), tensors) >= result)
            return true;
    return false;
}

static void look_at(void *context, const Node *node, const Tensor *tensors) {
    Overflow *first = context;
    for (size_t i = 0; i < node->output_count && !first->value; i++) {
        const Value *value = node->outputs[i];
        if (!value || !tensors[value->id].data)
            continue;
        Finiteness result = tensor_finiteness(&tensors[value->id]);
        if (result != ALL_FINITE && !stems_from_an_input(node, tensors, result))
            *first = (Overflow){value, result == HAS_NAN};
    }
}

Watcher overflow_watcher(Overflow *first) {
    return (Watcher){look_at, first};
}
