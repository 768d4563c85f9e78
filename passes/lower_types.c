// The one lowering of types. Needs a typed, folded model. Leaves fp32 at every node whose kernel
// does not take half types, or need not, with Casts between, and dead Casts for the next pass.
// Large weights stay half where a kernel multiplies by them.
//
// A widened node computes an fp32 twin of each half result, and a Cast rounds that to the result.
// For HALVES_WIDENED, users read the twin, so the rounding runs only if something needs the real
// half. Otherwise they widen the rounded value again.
#include "ir/edit.h"
#include "ir/verify.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/evaluate.h"
#include "ops/temporal/recurrent.h"
#include "passes/passes.h"

// Other forms of a value, made on demand.
typedef struct {
    Value *twin;       // of a half value, in fp32
    bool is_unrounded; // the twin came first, and is more precise
    Value *held;       // of a widened weight, in the half type that holds it
} Forms;

typedef struct {
    HalfStorage storage;
    Forms *forms; // by value id, for the values that the pass began with
} Lowering;

static bool is_half(const Value *value) {
    return value && dtype_in(value->type.dtype, HALVES);
}

static const Literal *large_constant(const Value *value) {
    const Literal *literal = constant_of(value);
    return literal && literal->count >= LARGE_CONSTANT ? literal : NULL;
}

static Value *retyped_constant(Value *value, DType dtype) {
    const Literal *literal = literal_retyped(value->graph->model->arena, value->initializer, dtype);
    return initializer_derived(value->graph, value, dtype_name(dtype), literal);
}

static Value *twin_of(Lowering *lowering, Value *value) {
    Forms *forms = &lowering->forms[value->id];
    if (!forms->twin)
        forms->twin = value->initializer && !value->is_input
                          ? retyped_constant(value, DTYPE_F32)
                          : cast_new(value->graph, value->producer, value, DTYPE_F32)->outputs[0];
    return forms->twin;
}

// A large constant in its half type, if it has or is held in one.
static Value *as_half_weight(Lowering *lowering, Value *value) {
    const Literal *literal = large_constant(value);
    if (!literal || !literal_is_widened(literal))
        return literal && is_half(value) ? value : NULL;
    Forms *forms = &lowering->forms[value->id];
    if (!forms->held)
        forms->held = retyped_constant(value, literal->held_as);
    return forms->held;
}

static void set_unrounded(Lowering *lowering, const Value *value, Value *twin) {
    if (lowering->storage == HALVES_WIDENED)
        lowering->forms[value->id] = (Forms){.twin = twin, .is_unrounded = true};
}

static bool has_unrounded(const Lowering *lowering, const Value *value) {
    return is_half(value) && lowering->forms[value->id].is_unrounded;
}

// Makes the node compute output `i` in another type, and casts that to the value that it was.
static Value *compute_as(Node *node, size_t i, DType dtype) {
    Node *cast = op_node_new(node->graph, node, "Cast", 1, 1);
    attr_set_int(cast, "to", node->outputs[i]->type.dtype);
    Value *computed = node_interpose(node, i, cast, dtype_name(dtype));
    computed->type = tensor_type(dtype);
    return computed;
}

static bool takes_half_weight(Lowering *lowering, Node *node, size_t i) {
    Value *weight = input_in(i, node->def->factor_inputs)
                        ? as_half_weight(lowering, node_input(node, i))
                        : NULL;
    if (weight) {
        node_set_input(node, i, weight);
        node->mixes_floats = true;
    }
    return weight;
}

static void widen_node(Lowering *lowering, Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (!takes_half_weight(lowering, node, i) && is_half(node_input(node, i)))
            node_set_input(node, i, twin_of(lowering, node_input(node, i)));
    for (size_t i = 0; i < node->output_count; i++) {
        const Value *result = node->outputs[i];
        if (is_half(result))
            set_unrounded(lowering, result, compute_as(node, i, DTYPE_F32));
    }
}

static void bypass_cast(Lowering *lowering, Node *cast) {
    Value *from = node_input(cast, 0), *to = cast->outputs[0];
    if (has_unrounded(lowering, from)) {
        from = twin_of(lowering, from);
        node_set_input(cast, 0, from);
    }
    if (from->type.dtype == DTYPE_F32 && to->type.dtype == DTYPE_F32)
        value_replace_uses(to, from);
    else if (from->type.dtype == DTYPE_F32 && is_half(to))
        set_unrounded(lowering, to, from);
    else if (is_half(to) && lowering->storage == HALVES_WIDENED)
        set_unrounded(lowering, to, cast_new(cast->graph, cast, from, DTYPE_F32)->outputs[0]);
}

// Sequences, optionals and subgraphs hold the types that the model declares.
static bool has_only_tensors(const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i) && node_input(node, i)->type.container != CONTAINER_TENSOR)
            return false;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->type.container != CONTAINER_TENSOR)
            return false;
    return !node_subgraph_after(node, NULL);
}

// A kernel that takes half types is widened only to save a rounding: of an input, or of a result
// that it computes. Moving halves is exact, and random numbers are drawn in their own type.
static bool would_round(const Lowering *lowering, const Node *node) {
    bool rounds = lowering->storage == HALVES_WIDENED && is_half(node_output(node, 0)) &&
                  !op_has(node, OP_MOVES) &&
                  !(op_has(node, OP_RANDOM) && node->def->result.attribute);
    for (size_t i = 0; i < node->input_count; i++)
        rounds |= has_unrounded(lowering, node_input(node, i));
    return rounds && has_only_tensors(node) && !op_has(node, OP_KEEPS_TYPES);
}

// Whether the node picks all its results from a widened weight, as an embedding's Gather does.
static bool reads_widened_table(const Node *node) {
    const Literal *table = large_constant(node_input(node, 0));
    if (!table || !literal_is_widened(table) || input_in(0, node->def->exact_inputs) ||
        node->output_count != 1 || !op_can_run_early(node))
        return false;
    for (size_t i = 1; i < node->input_count; i++)
        if (node_input(node, i) && dtype_in(node_input(node, i)->type.dtype, FLOATS))
            return false;
    return true;
}

bool value_is_multiplied(const Value *value) {
    FOR_USES(use, value)
        if (use->node->def && input_in(use_index(use), use->node->def->factor_inputs))
            return true;
    return false;
}

// An embedding is read where it lies in the file, and rows are rounded after they are picked. So it
// gets a value of its own, for which the runtime makes no copy whatever else reads that weight.
// But where weights are not packed, an output layer that is tied to it has a plain copy anyway.
static void read_table_in_place(Node *node, bool packs_weights) {
    Value *shared = node_input(node, 0);
    const Literal *table = input_in(0, node->def->unaligned_inputs) ? large_constant(shared) : NULL;
    if (!table || !table->file || table->quantization || !dtype_in(table->dtype, MIXED_FLOATS) ||
        (table->held_as == table->dtype && !shared->uses->next))
        return;
    if (!packs_weights && value_is_multiplied(shared))
        return;
    Literal *held = arena_copy(node->graph->model->arena, table, 1, sizeof *table);
    held->dtype = table->held_as;
    node_set_input(node, 0, initializer_derived(shared->graph, shared, "rows", held));
    if (held->dtype != table->dtype)
        compute_as(node, 0, held->dtype);
}

static void visit(Lowering *lowering, Node *node) {
    node->mixes_floats |= op_has(node, OP_ANY_FLOATS | OP_SHAPE_ONLY);
    if (op_has(node, OP_SHAPE_ONLY)) {
        for (size_t i = 0; i < node->input_count; i++)
            if (has_unrounded(lowering, node_input(node, i)))
                node_set_input(node, i, twin_of(lowering, node_input(node, i)));
    } else if (op_has(node, OP_ANY_FLOATS) && lowering->storage == HALVES_STORED) {
        for (size_t i = 0; i < node->input_count; i++)
            takes_half_weight(lowering, node, i);
    } else if (node_is(node, "Cast")) {
        bypass_cast(lowering, node);
    } else if (op_has(node, OP_ANY_FLOATS) || !op_takes_half(node) || would_round(lowering, node)) {
        widen_node(lowering, node);
    } else if (op_has(node, OP_MOVES) && reads_widened_table(node)) {
        Value *table = as_half_weight(lowering, node_input(node, 0));
        node_set_input(node, 0, table);
        compute_as(node, 0, table->type.dtype);
    }
}

// The half type that all the node's factors have, if there is one. A recurrent state is a factor
// too, and stays fp32.
static DType type_of_factors(const Node *node) {
    DTypeSet types = cell_of(node) ? ONLY(DTYPE_F32) : 0;
    for (size_t i = 0; node->def && i < node->input_count; i++)
        types |= input_in(i, node->def->factor_inputs) ? ONLY(node_input(node, i)->type.dtype) : 0;
    return types == ONLY(DTYPE_F16)    ? DTYPE_F16
           : types == ONLY(DTYPE_BF16) ? DTYPE_BF16
                                       : DTYPE_UNKNOWN;
}

void pass_lower_types(Model *model, HalfStorage storage, bool multiplies_halves,
                      bool packs_weights) {
    if (storage == HALVES_STORED) {
        move_casts(model);
        pass_remove_dead_code(model);
    }
    Arena *scratch = scratch_arena();
    Lowering lowering = {storage, NEW_ARRAY(scratch, Forms, model->value_count)};
    uint32_t first_new_node = model->node_count;
    FOR_ALL_NODES(node, model->graph)
        if (node->id < first_new_node && !op_missing(scratch, node)) {
            node->factor_type = type_of_factors(node);
            node->arithmetic = multiplies_halves ? node->factor_type : DTYPE_UNKNOWN;
            visit(&lowering, node);
            read_table_in_place(node, packs_weights);
        }
    arena_free(scratch);
    if (storage == HALVES_STORED)
        absorb_casts(model);
    model_verify(model, "lowering types");
}
