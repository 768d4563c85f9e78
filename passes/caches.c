// Lets attention read a decoder's keys and values where they lie.
//
// Needs: a model with lowered types.
// Leaves: an Append in place of the Concat from a past input to a present output, with no Casts
// between those and attention, and strides in place of an Expand or a Transpose that only
// attention or a product reads.
#include "passes/caches.h"

#include "ir/edit.h"
#include "ops/build.h"
#include "ops/movement/kv_cache.h"
#include "passes/passes.h"

static bool is_cast(const Node *node) {
    return node->def && is_precision_cast(node) && !op_has(node, OP_SHAPE_ONLY);
}

static bool hands_on(const Node *node) {
    return is_cast(node) || (node_is(node, "Identity") && op_has(node, OP_VIEW));
}

static bool turns(const Node *node) {
    return node->def == &op_Turn || (node_is(node, "Transpose") && swaps_last_axes(node));
}

static bool is_result_of_if(const Use *use) {
    const Node *owner = use->node->graph->owner;
    return use_is_graph_output(use) && owner && node_is(owner, "If");
}

// ---- Who reads a value

typedef struct {
    bool passes_casts;     // which are to go
    DTypeSet factor_types; // of the kernels that multiply by it
    size_t output_count;
    const Use *output; // of the main graph
} Readers;

// What has become of the value on the way.
typedef enum { AS_IT_IS, WITH_MORE_AXES, RESHAPED } Form;

static Form form_after(const Node *view, Form form) {
    return node_is(view, "Unsqueeze") ? MAX(form, WITH_MORE_AXES) : RESHAPED;
}

// Whether all that reads the value's elements could take them strided.
static bool take_strides(const Value *value, Form form, Readers *readers) {
    for (const Use *use = value ? value->uses : NULL; use; use = use->next) {
        const Node *node = use->node;
        size_t i = use_index(use);
        bool takes = true;
        if (is_result_of_if(use)) {
            takes = form == AS_IT_IS && take_strides(node->graph->owner->outputs[i], form, readers);
        } else if (use_is_graph_output(use)) {
            takes = form == AS_IT_IS && !node->graph->owner;
            readers->output = use;
            readers->output_count++;
        } else if (!node->def || op_has(node, OP_SHAPE_ONLY)) {
            takes = node->def;
        } else if (node_is(node, "Identity") || (readers->passes_casts && is_cast(node))) {
            takes = take_strides(node->outputs[0], form, readers);
        } else if (node->def == &op_Spread || (readers->passes_casts && node_is(node, "Expand"))) {
            takes = form != RESHAPED && take_strides(node->outputs[0], RESHAPED, readers);
        } else if (op_has(node, OP_VIEW) || turns(node)) {
            takes = i == 0 && take_strides(node->outputs[0], form_after(node, form), readers);
        } else {
            takes = input_in(i, node->def->strided_inputs);
            readers->factor_types |= ONLY(node->factor_type ? node->factor_type : DTYPE_F32);
        }
        if (!takes)
            return false;
    }
    return true;
}

// ---- Appending

// Gives all that is made from a cache the cache's type, without Casts.
static void drop_casts(Value *value, DType dtype) {
    value->type.dtype = dtype;
    for (Use *use = value->uses; use;) {
        Node *node = use->node;
        if (!use_is_graph_output(use) && is_cast(node)) {
            value_replace_uses(node->outputs[0], value);
            node_remove(node);
            use = value->uses;
            continue;
        }
        if (op_has(node, OP_VIEW) || node_is(node, "Expand") || turns(node))
            drop_casts(node->outputs[0], dtype);
        use = use->next;
    }
}

// The output of the value's own graph that it becomes, through Casts.
static Value *as_returned(Value *value) {
    Value *returned = value_is_graph_output(value) ? value : NULL;
    for (const Use *use = value->uses; use && !returned; use = use->next)
        if (hands_on(use->node) && use->node->graph == value->graph)
            returned = as_returned(use->node->outputs[0]);
    return returned;
}

// transformers joins the past to a cache that is still empty, which leaves a Concat of one input.
static Value *value_before(const Value *value) {
    const Node *node = value ? value->producer : NULL;
    bool is_same = node && (hands_on(node) || (node_is(node, "Concat") && node->input_count == 1));
    return is_same ? node_input(node, 0) : NULL;
}

static Value *input_behind(Value *value) {
    while (value_before(value))
        value = value_before(value);
    bool is_fed = value && value->is_input && !value->graph->owner;
    return is_fed && dtype_in(value->type.dtype, MIXED_FLOATS) ? value : NULL;
}

// The nodes on the way would otherwise stay, to give their shapes.
static void read_directly(Use *past, Value *input) {
    for (const Value *value = past->value; value != input; value = value_before(value))
        for (Use *use = value->uses, *next; use; use = next) {
            next = use->next;
            if (use == past || op_has(use->node, OP_SHAPE_ONLY))
                use_set(use, input);
        }
}

// Makes output `k` continue input `past` directly, with the entries of input `fresh`.
static bool join_ends(Node *node, size_t past, size_t fresh, size_t k) {
    Value *input = input_behind(node_input(node, past)), *result = node_output(node, k);
    Value *present = input && result ? as_returned(result) : NULL;
    Readers readers = {true, op_has(node, OP_MULTIPLIES) ? ONLY(node->factor_type) : 0};
    if (!present || present->type.dtype != input->type.dtype ||
        !take_strides(result, AS_IT_IS, &readers) || readers.output_count != 1)
        return false;
    DType dtype = present->type.dtype;
    if (dtype != DTYPE_F32 && readers.factor_types != ONLY(dtype))
        return false; // it would add a rounding
    read_directly(&node->inputs[past], input);
    Value *entries = node_input(node, fresh);
    if (entries->type.dtype != dtype && (dtype != DTYPE_F32 || !op_has(node, OP_ANY_FLOATS)))
        node_set_input(node, fresh,
                       cast_new(node->graph, node->previous, entries, dtype)->outputs[0]);
    if (present != result) {
        Node *cast = present->producer;
        node_set_output(cast, 0, NULL);
        node_remove(cast);
        node_set_output(node, k, present);
        value_replace_uses(result, present);
    }
    drop_casts(present, dtype);
    return true;
}

static void expose_cache(Node *node) {
    enum { PAST_TO_FRESH = 3 }; // among Attention's inputs
    if (node_is(node, "Concat") && node->input_count == 2 && node_input(node, 1) &&
        !op_has(node, OP_SHAPE_ONLY) && attr_find(node, "axis")) {
        if (join_ends(node, APPEND_PAST, APPEND_FRESH, 0))
            redefine_node(node, &op_Append);
        return;
    }
    for (size_t k = 0; node->def && k < node->output_count; k++) {
        int past = op_past_of(node->def, k);
        if (past >= 0)
            join_ends(node, (size_t)past,
                      past == APPEND_PAST ? APPEND_FRESH : (size_t)past - PAST_TO_FRESH, k);
    }
}

// A merged decoder's branches may return half, which the main graph only widens and returns.
static void widen_in_branches(Node *node) {
    for (size_t k = 0; node_is(node, "If") && !node->graph->owner && k < node->output_count; k++) {
        const Use *use = node->outputs[k] ? node->outputs[k]->uses : NULL;
        Value *wide = use && !use->next && is_cast(use->node) ? use->node->outputs[0] : NULL;
        if (!wide || wide->graph != node->graph || wide->type.dtype != DTYPE_F32 ||
            !value_is_graph_output(wide))
            continue;
        for (Graph *branch = NULL; (branch = node_subgraph_after(node, branch));)
            node_set_input(branch->results, k,
                           cast_new(branch, branch->last, node_input(branch->results, k), DTYPE_F32)
                               ->outputs[0]);
        Node *cast = use->node;
        node_set_output(cast, 0, NULL);
        node_remove(cast);
        node_set_output(node, k, wide);
    }
}

static void leave_in_place(Node *node) {
    if ((node_is(node, "Expand") || turns(node)) && !op_has(node, OP_SHAPE_ONLY) &&
        dtype_in(node->outputs[0]->type.dtype, MIXED_FLOATS) &&
        take_strides(node->outputs[0], RESHAPED, &(Readers){0}))
        redefine_node(node, turns(node) ? &op_Turn : &op_Spread);
}

void pass_expose_caches(Model *model) {
    FOR_ALL_NODES(node, model->graph) {
        widen_in_branches(node);
        expose_cache(node);
    }
    pass_remove_dead_code(model);
    FOR_ALL_NODES(node, model->graph)
        leave_in_place(node);
}

// ---- The route

static bool runs_at_most_once(const Graph *graph) {
    return !graph->owner || (node_is(graph->owner, "If") && runs_at_most_once(graph->owner->graph));
}

static Value *continuation_of(const Use *use) {
    for (size_t k = 0; use->node->def && k < use->node->output_count; k++)
        if (op_past_of(use->node->def, k) == (int)use_index(use))
            return use->node->outputs[k];
    return NULL;
}

CacheRoute cache_route(const Value *input) {
    const Use *only = NULL;
    size_t count = 0;
    FOR_USES(use, input)
        if (!op_has(use->node, OP_SHAPE_ONLY)) {
            only = use;
            count++;
        }
    const Value *present = count == 1 ? continuation_of(only) : NULL;
    if (!present || !runs_at_most_once(present->graph) ||
        present->type.dtype != input->type.dtype || !dtype_in(input->type.dtype, MIXED_FLOATS))
        return (CacheRoute){0};
    const Node *node = only->node;
    Readers readers = {false, op_has(node, OP_MULTIPLIES) ? ONLY(node->factor_type) : 0};
    if (!take_strides(present, AS_IT_IS, &readers) || readers.output_count != 1)
        return (CacheRoute){0};
    return (CacheRoute){readers.output, (int)attr_int(node, "axis", 2),
                        readers.factor_types == ONLY(DTYPE_F16)    ? DTYPE_F16
                        : readers.factor_types == ONLY(DTYPE_BF16) ? DTYPE_BF16
                                                                   : input->type.dtype};
}
