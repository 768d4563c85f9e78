#include "runtime/guard.h"

#include <math.h>

#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/fused/fused.h"

enum { PIECE = 1024 };

// The least magnitude that rounds to infinity.
static float limit_of(DType half) {
    return half == DTYPE_F16 ? 65520.0F : 0x1.FFp127F;
}

VECTORIZED static int count_in_piece(const float *values, int64_t count, float limit) {
    int found = 0;
    for (int64_t i = 0; i < count; i++)
        found += fabsf(values[i]) >= limit;
    return found;
}

static int64_t count_reaching(const Tensor *tensor, float limit) {
    int64_t count = tensor->kind == TENSOR_DENSE && tensor->data ? tensor_count(tensor) : 0;
    int64_t found = 0;
    float piece[PIECE];
    for (int64_t done = 0; done < count; done += PIECE) {
        int64_t size = MIN(count - done, PIECE);
        found += count_in_piece(floats_read(tensor, done, size, piece), size, limit);
    }
    return found;
}

static double largest_finite(const Tensor *tensor) {
    double piece[PIECE], largest = 0;
    for (int64_t done = 0, count = tensor_count(tensor); done < count; done += PIECE) {
        int64_t size = MIN(count - done, PIECE);
        convert_elements(DTYPE_F64, piece, tensor->dtype, element_at(tensor, done), size);
        for (int64_t i = 0; i < size; i++)
            if (isfinite(piece[i]) && fabs(piece[i]) > fabs(largest))
                largest = piece[i];
    }
    return largest;
}

// An infinity that is broadcast, as a mask's is, explains only as many as it is spread over.
static bool makes_infinity_itself(const Node *node, const Tensor *tensors, const Tensor *result) {
    if (op_has(node, OP_MOVES | OP_VIEW | OP_CONVERTS) || node_subgraph_after(node, NULL))
        return false;
    int64_t unexplained = count_reaching(result, INFINITY);
    for (size_t i = 0; i < node->input_count && unexplained > 0; i++) {
        const Tensor *input = node_input(node, i) ? &tensors[node_input(node, i)->id] : NULL;
        int64_t given = input ? count_reaching(input, INFINITY) : 0;
        bool broadcasts = op_has(node, OP_ELEMENTWISE) || (is_layer(node) && i >= LAYER_BIAS);
        if (given > 0)
            unexplained -=
                broadcasts ? given * (tensor_count(result) / tensor_count(input)) : unexplained;
    }
    return unexplained > 0;
}

static void check(const Node *node, const Tensor *tensors, const Value *value, const Value *half) {
    const Tensor *tensor = &tensors[value->id];
    DType dtype = half->type.dtype;
    if (count_reaching(tensor, limit_of(dtype)) == 0)
        return;
    double largest = largest_finite(tensor);
    if (fabs(largest) >= limit_of(dtype))
        fail_as(STATUS_OVERFLOW, "tensor '%s' overflows %s with the value %g", half->name,
                dtype_name(dtype), largest);
    if (makes_infinity_itself(node, tensors, tensor))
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
