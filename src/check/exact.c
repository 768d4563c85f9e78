// What a node would compute if its constants had not been narrowed or clamped.
#include <math.h>

#include "check/recording.h"
#include "check/trace.h"
#include "ops/evaluate.h"

static Tensor widened(Arena *arena, const Tensor *tensor) {
    return dtype_in(tensor->dtype, HALVES) ? tensor_retyped(arena, tensor, DTYPE_F32) : *tensor;
}

static Tensor literal_tensor(Arena *arena, const Literal *literal) {
    Tensor tensor = tensor_for_literal(literal);
    tensor.data = (void *)literal_elements(arena, literal);
    return widened(arena, &tensor);
}

static Tensor operand(Arena *arena, const Node *node, size_t i, const Tensor *tensors) {
    const Literal *literal = node_constant(node, i);
    return literal ? literal_tensor(arena, literal)
                   : widened(arena, &tensors[node_input(node, i)->id]);
}

static ConstantChange change_of(const char *name, const Tensor *before, const Tensor *after) {
    ConstantChange change = {name};
    Difference difference = {0};
    const float *old = before->data, *new = after->data;
    double largest = 0;
    for (int64_t i = 0, count = tensor_count(before); i < count; i++) {
        if (both_are_masked(new[i], old[i]) && isfinite(new[i]))
            continue;
        difference_add(&difference, new[i], old[i]);
        if (fabs((double)new[i] - old[i]) > largest) {
            largest = fabs((double)new[i] - old[i]);
            change = (ConstantChange){name, 0, old[i], new[i]};
        }
    }
    change.error = difference_error(&difference);
    return change;
}

static bool are_comparable(const Node *original, const Node *mixed) {
    if (original->def != mixed->def || original->input_count != mixed->input_count ||
        original->output_count != mixed->output_count || node_subgraph_after(mixed, NULL) ||
        op_has(mixed, OP_RANDOM | OP_SHAPE_ONLY))
        return false;
    bool has_constant = false;
    for (size_t i = 0; i < original->input_count; i++) {
        if (!node_input(original, i) != !node_input(mixed, i))
            return false;
        has_constant |=
            node_constant(original, i) && dtype_in(node_constant(original, i)->dtype, FLOATS);
    }
    return has_constant;
}

// Sets the call's inputs, and returns whether any is other than what the mixed node got.
static bool restore_constants(const OpCall *call, const Node *mixed, const Tensor *tensors,
                              ConstantChange *worst) {
    bool has_changed = false;
    for (size_t i = 0; i < call->input_count; i++) {
        if (!node_input(mixed, i))
            continue;
        Tensor *input = NEW(call->scratch, Tensor);
        *input = operand(call->scratch, mixed, i, tensors);
        call_set_input(call, i, input);
        const Literal *literal = node_constant(call->node, i);
        if (!literal || input->dtype != DTYPE_F32 || input->kind != TENSOR_DENSE)
            continue;
        Tensor own = literal_tensor(call->scratch, literal);
        if (own.dtype != DTYPE_F32 || !shape_equal(&own.shape, &input->shape))
            continue;
        ConstantChange change = change_of(node_input(call->node, i)->name, &own, input);
        has_changed |= memcmp(own.data, input->data, tensor_size(&own)) != 0;
        if (change.error > worst->error)
            *worst = change;
        *input = own;
    }
    return has_changed;
}

static const Tensor *evaluate(Arena *arena, const Node *original, const Node *mixed,
                              const Tensor *tensors, ConstantChange *change) {
    Tensor *results = NEW_ARRAY(arena, Tensor, original->output_count);
    Tensor **out = NEW_ARRAY(arena, Tensor *, MAX(original->output_count, OP_PORTS));
    for (size_t i = 0; i < original->output_count; i++) {
        DType dtype = original->outputs[i] ? original->outputs[i]->type.dtype : DTYPE_UNKNOWN;
        results[i].dtype = dtype_in(dtype, HALVES) ? DTYPE_F32 : dtype;
        out[i] = original->outputs[i] ? &results[i] : NULL;
    }
    OpCall call = {original,
                   NEW_ARRAY(arena, const Tensor *, MAX(original->input_count, OP_PORTS)),
                   out,
                   original->input_count,
                   original->output_count,
                   arena,
                   heap_new(arena)};
    if (!restore_constants(&call, mixed, tensors, change))
        return NULL;
    call_shape(&call);
    call_run(&call);
    return results;
}

static bool have_like_types(const Node *original, const Node *mixed) {
    enum { WIDENED = HALVES | ONLY(DTYPE_F32) };
    for (size_t i = 0; i < original->input_count; i++) {
        if (!node_input(original, i))
            continue;
        Type a = node_input(original, i)->type, b = node_input(mixed, i)->type;
        if (a.container != b.container ||
            (a.dtype != b.dtype && !(dtype_in(a.dtype, WIDENED) && dtype_in(b.dtype, WIDENED))))
            return false;
    }
    return true;
}

const Tensor *exact_results(Arena *arena, const Node *original, const Node *mixed,
                            const Tensor *tensors, ConstantChange *change) {
    if (!are_comparable(original, mixed) || !have_like_types(original, mixed))
        return NULL;
    Trap trap;
    if (setjmp(*trap_arm(&trap))) { // the mixed run's inputs may suit its own constants alone
        if (trap.failure.status != STATUS_INVALID)
            fail_as(trap.failure.status, "%s", trap.failure.message);
        return NULL;
    }
    const Tensor *results = evaluate(arena, original, mixed, tensors, change);
    trap_disarm(&trap);
    return results;
}
