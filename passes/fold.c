// Constant folding. Needs a typed model at the newest opset. Leaves initializers in place of
// Constant nodes and of what the reference kernels can compute from constants, and no dead code.
//
// Weights are not copied without need. A view shares its input's bytes, and a Cast between fp32
// and a half type only retypes the literal, so a later pass can still get at the half weight.
// Quantised weights likewise stay codes: see fold_quantized.c.
#include "base/budget.h"
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/evaluate.h"
#include "passes/fold_quantized.h"
#include "passes/passes.h"

typedef struct {
    Model *model;
    Heap *heap;
    Tensor *tensors;   // by value id. The buffer, if any, holds the bytes of the value's literal
    int64_t most_held; // bytes in the heap
} Folder;

static bool has_constant_inputs(const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i) && !node_constant(node, i))
            return false;
    return true;
}

static Literal *literal_with_shape(Arena *arena, Literal like, const Shape *shape) {
    like.rank = (size_t)shape->rank;
    like.dims = arena_copy(arena, shape->dims, like.rank, sizeof *like.dims);
    like.count = shape_count(shape);
    like.origin = NULL;
    return arena_copy(arena, &like, 1, sizeof like);
}

static void define_as_input_0(Folder *folder, const Node *node, const Literal *literal) {
    const Tensor *source = &folder->tensors[node_input(node, 0)->id];
    if (source->buffer)
        folder->tensors[node->outputs[0]->id] = tensor_hold(folder->heap, source);
    graph_add_initializer(node->graph, node->outputs[0], literal);
}

static bool fold_half_cast(Folder *folder, const Node *node) {
    const Literal *literal = node_constant(node, 0);
    DType from = literal->dtype, to = node->outputs[0]->type.dtype;
    if (from == DTYPE_F32 ? !dtype_in(to, HALVES) : to != DTYPE_F32 || !dtype_in(from, HALVES))
        return false;
    define_as_input_0(folder, node, literal_retyped(folder->model->arena, literal, to));
    return true;
}

// A widened weight is rearranged in the half type that it is held in.
static bool moves_held_halves(const Node *node) {
    return op_has(node, OP_REARRANGES) && literal_is_widened(node_constant(node, 0));
}

static void load_inputs(const Folder *folder, const OpCall *call, InputSet inputs) {
    for (size_t i = 0; i < call->input_count; i++) {
        const Literal *literal = node_constant(call->node, i);
        if (!literal)
            continue;
        if (i == 0 && moves_held_halves(call->node))
            literal = literal_retyped(call->scratch, literal, literal->held_as);
        Tensor *tensor = &folder->tensors[node_input(call->node, i)->id];
        tensor->dtype = literal->dtype;
        tensor->shape = shape_from(literal->dims, literal->rank);
        tensor->data =
            input_in(i, inputs) ? (void *)literal_elements(call->scratch, literal) : NULL;
    }
}

static bool grows_too_much(const Folder *folder, const OpCall *call) {
    int64_t held = (int64_t)heap_size(folder->heap), room = MAX_FOLD_GROWTH;
    for (size_t i = 0; i < call->output_count; i++)
        held += call->out[i] ? (int64_t)tensor_size(call->out[i]) : 0;
    for (size_t i = 0; i < call->input_count && !op_has(call->node, OP_SHAPE_ONLY); i++)
        room += call->in[i] ? MIN(tensor_count(call->in[i]), INT32_MAX) : 0;
    return call_output_count(call) > room || held > folder->most_held;
}

static void define_outputs(const Folder *folder, const OpCall *call) {
    for (size_t i = 0; i < call->output_count; i++) {
        const Tensor *result = call->out[i];
        if (!result)
            continue;
        Value *value = call->node->outputs[i];
        unsigned bits = dtype_bits(result->dtype);
        if (dtype_is_sub_byte(result->dtype))
            codes_pack(result->data, result->data, bits, tensor_count(result));
        Literal literal = {.dtype = value->type.dtype,
                           .held_as = result->dtype,
                           .bytes = {result->data, packed_size(bits, tensor_count(result))}};
        graph_add_initializer(value->graph, value,
                              literal_with_shape(folder->model->arena, literal, &result->shape));
    }
}

static bool evaluate(Folder *folder, const Node *node) {
    Arena *scratch = scratch_arena();
    if (op_missing(scratch, node) || op_has(node, OP_UNREAD) || !op_can_run_early(node))
        return false;
    if (node_is(node, "Cast") && fold_half_cast(folder, node))
        return true;
    OpCall call = call_new(scratch, folder->heap, node, folder->tensors);
    load_inputs(folder, &call, node->def->shape_inputs);
    call_shape(&call);
    if (op_has(node, OP_VIEW)) {
        const Literal *source = node_constant(node, 0);
        if (source->sparse_values)
            return false;
        Literal *view = literal_with_shape(folder->model->arena, *source, &call.out[0]->shape);
        define_as_input_0(folder, node, view);
        return true;
    }
    const Literal *codes = fold_to_codes(&call);
    if (codes) {
        define_as_input_0(folder, node, codes);
        return true;
    }
    if (grows_too_much(folder, &call))
        return false;
    if (moves_held_halves(node))
        call.out[0]->dtype = node_constant(node, 0)->held_as;
    load_inputs(folder, &call, op_has(node, OP_SHAPE_ONLY) ? 0 : ALL_INPUTS);
    call_run(&call);
    define_outputs(folder, &call);
    return true;
}

// A failure is left for run time, since the node may be in a branch that never runs.
static bool try_to_evaluate(Folder *folder, const Node *node) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        if (trap.failure.status == STATUS_NO_MEMORY)
            fail_no_memory();
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                tensor_release(&folder->tensors[node->outputs[i]->id]);
        return false;
    }
    bool folded = evaluate(folder, node);
    trap_disarm(&trap);
    return folded;
}

// Removes a folded node, and frees the constants that only it needed.
static void retire(Folder *folder, Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *value = node_input(node, i);
        node_set_input(node, i, NULL);
        if (!value || value->uses)
            continue;
        const Literal *literal = value->initializer;
        input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
        tensor_release(&folder->tensors[value->id]);
    }
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && !node->outputs[i]->uses)
            tensor_release(&folder->tensors[node->outputs[i]->id]);
    node_remove(node);
}

// CastLike's second input gives only a type, and types are known.
static void make_plain_cast(Node *node) {
    redefine_node(node, op_find("", "Cast"));
    node_truncate_inputs(node, 1);
    attr_set_int(node, "to", node->outputs[0]->type.dtype);
}

static bool only_rearranges(const Node *node) {
    return op_has(node, OP_REARRANGES | OP_CONVERTS) || node_is(node, "Unpack");
}

static void fold(Model *model, bool weights_only) {
    pass_remove_dead_code(model);
    Arena *scratch = scratch_arena();
    int64_t room = MIB(MAX_FOLDED_MIB) + MAX_FOLDED_RATIO * (int64_t)model_file_size(model);
    Folder folder = {model, heap_new(model->arena), NEW_ARRAY(scratch, Tensor, model->value_count),
                     room - model->folded_size};
    FOR_ALL_NODES(node, model->graph) {
        budget_check();
        if (node_is(node, "CastLike") && node->outputs[0]->type.dtype)
            make_plain_cast(node);
        if (node_is(node, "Constant")) {
            graph_add_initializer(node->graph, node->outputs[0], value_literal(node->outputs[0]));
            node_remove(node);
        } else if ((!weights_only || only_rearranges(node)) && has_constant_inputs(node) &&
                   try_to_evaluate(&folder, node)) {
            retire(&folder, node);
        }
    }
    model->folded_size += (int64_t)heap_size(folder.heap);
    arena_free(scratch);
    pass_remove_dead_code(model);
}

void pass_fold(Model *model) {
    fold(model, false);
}

void pass_fold_weights(Model *model) {
    fold(model, true);
}
