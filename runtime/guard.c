#include "runtime/guard.h"

#include <math.h>

#include "base/vectorize.h"

enum { PIECE = 1024 };

// The least magnitude that rounds to infinity.
static float limit_of(DType half) {
    return half == DTYPE_F16 ? 65520.0F : 0x1.FFp127F;
}

static void read_piece(const Tensor *tensor, int64_t first, DType dtype, void *elements) {
    const char *from = (const char *)tensor->data + (size_t)first * dtype_size(tensor->dtype);
    convert_elements(dtype, elements, tensor->dtype, from,
                     MIN(tensor_count(tensor) - first, PIECE));
}

VECTORIZED static bool any_reaches(const float *values, int64_t count, float limit) {
    int found = 0;
    for (int64_t i = 0; i < count; i++)
        found |= fabsf(values[i]) >= limit;
    return found;
}

static bool reaches(const Tensor *tensor, float limit) {
    int64_t count = tensor->kind == TENSOR_DENSE && tensor->data ? tensor_count(tensor) : 0;
    if (tensor->dtype == DTYPE_F32)
        return any_reaches(tensor->data, count, limit);
    float piece[PIECE];
    for (int64_t done = 0; done < count; done += PIECE) {
        read_piece(tensor, done, DTYPE_F32, piece);
        if (any_reaches(piece, MIN(count - done, PIECE), limit))
            return true;
    }
    return false;
}

static double largest_finite(const Tensor *tensor) {
    double piece[PIECE], largest = 0;
    for (int64_t done = 0, count = tensor_count(tensor); done < count; done += PIECE) {
        read_piece(tensor, done, DTYPE_F64, piece);
        for (int64_t i = 0; i < MIN(count - done, PIECE); i++)
            if (isfinite(piece[i]) && fabs(piece[i]) > fabs(largest))
                largest = piece[i];
    }
    return largest;
}

static bool makes_infinity_itself(const Node *node, const Tensor *tensors) {
    if (op_has(node, OP_MOVES | OP_VIEW | OP_CONVERTS) || node_subgraph_after(node, NULL))
        return false;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (input && reaches(&tensors[input->id], INFINITY))
            return false;
    }
    return true;
}

static void check(const Node *node, const Tensor *tensors, const Value *value, const Value *half) {
    const Tensor *tensor = &tensors[value->id];
    DType dtype = half->type.dtype;
    if (!reaches(tensor, limit_of(dtype)))
        return;
    double largest = largest_finite(tensor);
    if (fabs(largest) >= limit_of(dtype))
        fail_as(STATUS_OVERFLOW, "tensor '%s' overflows %s with the value %g", half->name,
                dtype_name(dtype), largest);
    if (makes_infinity_itself(node, tensors))
        fail_as(STATUS_OVERFLOW, "tensor '%s' overflows %s: finite inputs make it infinite",
                half->name, dtype_name(dtype));
}

static bool narrows(const Node *node) {
    return op_has(node, OP_CONVERTS) && dtype_in(node->outputs[0]->type.dtype, HALVES);
}

// A value is judged before its Cast, so that the node that computed it gets the blame.
static void check_output(const Node *node, const Tensor *tensors, const Value *value) {
    if (dtype_in(value->type.dtype, HALVES) && !op_has(node, OP_MOVES | OP_VIEW | OP_CONVERTS))
        check(node, tensors, value, value);
    FOR_USES(use, value)
        if (narrows(use->node) && use_index(use) == 0 && use->node->graph == node->graph)
            check(node, tensors, value, use->node->outputs[0]);
}

static void after_node(void *context, const Node *node, const Tensor *tensors) {
    (void)context;
    if (op_has(node, OP_UNREAD))
        return;
    const Value *source = narrows(node) ? node_input(node, 0) : NULL;
    if (source && (!source->producer || source->graph != node->graph))
        check(node, tensors, source, node->outputs[0]);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            check_output(node, tensors, node->outputs[i]);
}

const Watcher OVERFLOW_GUARD = {after_node};
