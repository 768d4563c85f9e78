// Layers want the channels last. Each node that can work so computes a twin of its result in that
// order, and a Transpose makes the result of the twin. The next node reads the twin, so between
// such nodes no Transpose runs.
#include <math.h>

#include "passes/fuse/fuse.h"

enum { MOST_RANK = 5 };

typedef struct {
    Value *value;
    int rank;
} Twin;

typedef struct {
    Twin *of_value; // by value id, for the values that the step began with
    uint32_t first_new_value;
    Extents extents;
    bool needs_gradients, has_met_conv;
} Twins;

static const int64_t TO_LAST[][MOST_RANK] = {
    [3] = {0, 2, 1}, [4] = {0, 2, 3, 1}, [5] = {0, 2, 3, 4, 1}};
static const int64_t TO_FIRST[][MOST_RANK] = {
    [3] = {0, 2, 1}, [4] = {0, 3, 1, 2}, [5] = {0, 4, 1, 2, 3}};

static Twin known_twin(const Twins *twins, const Value *value) {
    return value && value->id < twins->first_new_value ? twins->of_value[value->id] : (Twin){0};
}

static Node *node_beside(Node *node, Node *previous, const char *op_type, Value *input) {
    Node *added = def_node_new(node->graph, previous, op_find("", op_type), 1, 1);
    added->name = node_label(node);
    added->provenance = node->provenance;
    node_set_input(added, 0, input);
    return added;
}

static Value *new_result(Node *node, const Value *like) {
    node_set_output(node, 0, value_derived(node->graph, like, "channels_last", like->type));
    return node->outputs[0];
}

static bool is_permutation(const Node *node, const int64_t *wanted, int rank) {
    Ints perm = permutation_of(node);
    return perm.count == (size_t)rank && !memcmp(perm.items, wanted, perm.count * sizeof *wanted);
}

static Value *axes_constant(const Node *node, const int64_t *axes, int64_t count) {
    const Literal *literal = literal_new(node->graph->model->arena, DTYPE_I64, 1, &count, axes);
    return initializer_derived(node->graph, node->outputs[0], "axes", literal);
}

// The twin of one of the user's inputs, which is made if there is none. That lacks so many axes.
static Value *twin_for(Twins *twins, Node *user, Value *value, int rank, int lacking) {
    if (known_twin(twins, value).rank == rank)
        return known_twin(twins, value).value;
    if (is_permutation(value->producer, TO_FIRST[rank], rank))
        return node_input(value->producer, 0);
    Value *whole = value;
    if (lacking > 0) {
        Node *unsqueeze = node_beside(user, user->previous, "Unsqueeze", value);
        node_set_input(unsqueeze, 1, axes_constant(user, (const int64_t[]){0, 1, 2, 3}, lacking));
        whole = new_result(unsqueeze, value);
    }
    Node *transpose = node_beside(user, user->previous, "Transpose", whole);
    attr_set_ints(transpose, "perm", TO_LAST[rank], (size_t)rank);
    Value *twin = new_result(transpose, value);
    if (value->graph == user->graph && value->id < twins->first_new_value && !lacking &&
        user->def == &op_FusedConv)
        twins->of_value[value->id] = (Twin){twin, rank};
    return twin;
}

// Makes each of the node's results a twin, but for a normalisation's statistics.
static void give_twins(Twins *twins, Node *node, int rank) {
    for (size_t i = 0; i < (node->def == &op_FusedChannelNorm ? 1 : node->output_count); i++) {
        Value *result = node->outputs[i];
        if (!result)
            continue;
        Node *back = node_beside(node, node, "Transpose", NULL);
        attr_set_ints(back, "perm", TO_FIRST[rank], (size_t)rank);
        Value *twin = node_interpose(node, i, back, "channels_last");
        if (result->id < twins->first_new_value)
            twins->of_value[result->id] = (Twin){twin, rank};
    }
}

// ---- Each rule gets a node whose first input has a twin. It rewrites the node and returns the one
// that is to give twins, or returns null.

static Node *move_pool(Node *node, Twin x) {
    if (attr_ints(node, "kernel_shape").count != (size_t)x.rank - 2 || x.rank > 4 ||
        node_output(node, 1))
        return NULL;
    Node *pool =
        node_instead(node, node_is(node, "MaxPool") ? &op_FusedMaxPool : &op_FusedAveragePool, 1);
    copy_window_attributes(pool, node);
    attr_set_int(pool, "count_include_pad", attr_int(node, "count_include_pad", 0));
    node_set_input(pool, 0, x.value);
    take_over(pool, node);
    return pool;
}

static bool averages_whole_images(const Node *node, int rank) {
    Ints axes = mean_axes(node);
    unsigned seen = 0;
    for (size_t i = 0; i < axes.count; i++)
        seen |=
            axes.items[i] >= -rank && axes.items[i] < rank ? 1U << axis_of(axes.items[i], rank) : 1;
    return node_is(node, "GlobalAveragePool") ||
           (axes.count == (size_t)rank - 2 && seen == (1U << rank) - 4);
}

// For a node whose input `i` lists axes.
static Node *move_axes_input(Node *node, Twin x, size_t i) {
    Ints axes = ints_of(node_input(node, i));
    int64_t moved[MOST_RANK];
    if (axes.count == 0 || axes.count > (size_t)x.rank)
        return NULL;
    for (size_t k = 0; k < axes.count; k++) {
        if (axes.items[k] < -x.rank || axes.items[k] >= x.rank)
            return NULL;
        moved[k] = TO_FIRST[x.rank][axis_of(axes.items[k], x.rank)];
    }
    node_set_input(node, i, axes_constant(node, moved, (int64_t)axes.count));
    node_set_input(node, 0, x.value);
    return node;
}

static Node *move_slice(Node *node, Twin x) {
    enum { SLICE_AXES = 3 };
    return move_axes_input(node, x, SLICE_AXES);
}

static Node *move_reduction(Node *node, Twin x) {
    return attr_int(node, "keepdims", 1) ? move_axes_input(node, x, 1) : NULL;
}

static Node *move_mean(Node *node, Twin x) {
    if (!averages_whole_images(node, x.rank))
        return move_reduction(node, x);
    bool keeps_dims = attr_int(node, "keepdims", 1);
    Node *mean = node_beside(node, node, "ReduceMean", x.value);
    node_set_input(mean, 1, axes_constant(node, (const int64_t[]){1, 2, 3}, x.rank - 2));
    attr_set_int(mean, "keepdims", keeps_dims);
    take_over(mean, node);
    return keeps_dims ? mean : NULL;
}

// As a Mul and an Add, which the layer before may absorb.
static Node *unfold_batch_norm(Node *node, Twin x) {
    enum { SCALE = 1, BIAS, MEAN, VARIANCE };
    const Literal *first = constant_of(node_input(node, SCALE));
    if (!first || first->count < 2)
        return NULL;
    Arena *scratch = scratch_arena();
    float *in[VARIANCE + 1], epsilon = attr_float(node, "epsilon", 1e-5f);
    bool is_usual = true;
    for (size_t k = SCALE; k <= VARIANCE; k++) {
        in[k] = vector_of(scratch, node_input(node, k), first->count, 1);
        is_usual &= in[k] && constant_of(node_input(node, k))->count == first->count;
    }
    for (int64_t i = 0; is_usual && i < first->count; i++) {
        in[SCALE][i] = (float)(in[SCALE][i] / sqrt((double)in[VARIANCE][i] + epsilon));
        in[BIAS][i] = (float)(in[BIAS][i] - (double)in[MEAN][i] * in[SCALE][i]);
        is_usual = isfinite(in[BIAS][i]);
    }
    Node *add = NULL;
    if (is_usual) {
        const Value *result = node->outputs[0];
        Node *mul = node_beside(node, node, "Mul", x.value);
        node_set_input(mul, 1, vector_constant(result, "scale", in[SCALE], first->count));
        add = node_beside(node, mul, "Add", new_result(mul, result));
        mul->outputs[0]->type.dtype = DTYPE_F32;
        node_set_input(add, 1, vector_constant(result, "bias", in[BIAS], first->count));
        take_over(add, node);
    }
    arena_free(scratch);
    return add;
}

static Node *move_channel_norm(Node *node, Twin x) {
    if (!same(attr_string(node, "form", ""), "BatchNormalization"))
        return NULL;
    attr_set_int(node, "channels_last", 1);
    node_set_input(node, 0, x.value);
    return node;
}

static Node *move_batch_norm(Node *node, Twin x) {
    if (attr_int(node, "training_mode", 0) || node_output(node, 1) || node_output(node, 2))
        return NULL;
    Node *add = unfold_batch_norm(node, x);
    if (!add)
        make_channel_norm(node);
    return add ? add : move_channel_norm(node, x);
}

static Node *move_axis(Node *node, Twin x) {
    int64_t axis = attr_int(node, "axis", 0);
    if (axis < -x.rank || axis >= x.rank)
        return NULL;
    attr_set_int(node, "axis", TO_FIRST[x.rank][axis_of(axis, x.rank)]);
    node_set_input(node, 0, x.value);
    return node;
}

// Its other inputs list the axes in the model's order, and `axes` says where those are now.
static Node *move_listed_axes(Node *node, Twin x) {
    enum { PAD_AXES = 3 };
    if (node_is(node, "Pad") ? node_input(node, PAD_AXES) != NULL : attr_find(node, "axes") != NULL)
        return NULL;
    if (node_is(node, "Pad"))
        node_set_input(node, PAD_AXES, axes_constant(node, TO_FIRST[x.rank], x.rank));
    else
        attr_set_ints(node, "axes", TO_FIRST[x.rank], (size_t)x.rank);
    node_set_input(node, 0, x.value);
    return node;
}

static Node *move_transpose(Node *node, Twin x) {
    Ints perm = permutation_of(node);
    if (perm.count != (size_t)x.rank)
        return NULL;
    if (is_permutation(node, TO_LAST[x.rank], x.rank) && !value_is_graph_output(node->outputs[0])) {
        value_replace_uses(node->outputs[0], x.value);
        return NULL;
    }
    int64_t composed[MOST_RANK];
    for (int axis = 0; axis < x.rank; axis++)
        composed[axis] = TO_FIRST[x.rank][perm.items[axis]];
    attr_set_ints(node, "perm", composed, perm.count);
    node_set_input(node, 0, x.value);
    return NULL;
}

static const struct {
    const char *op_type;
    Node *(*move)(Node *node, Twin x);
} RULES[] = {
    {"AveragePool", move_pool},       {"BatchNormalization", move_batch_norm},
    {"GlobalAveragePool", move_mean}, {"MaxPool", move_pool},
    {"Pad", move_listed_axes},        {"ReduceMean", move_mean},
    {"Resize", move_listed_axes},     {"Split", move_axis},
    {"Transpose", move_transpose},    {"FusedChannelNorm", move_channel_norm},
    {"ReduceL2", move_reduction},     {"ReduceMax", move_reduction},
    {"ReduceSum", move_reduction},    {"Slice", move_slice},
};

// ---- Instance and group normalisation

static bool has_form(const Node *node, const char *form) {
    return node && node->def == &op_FusedChannelNorm && same(attr_string(node, "form", ""), form);
}

static Node *group_norm_instead(Twins *twins, Node *old, const Node *norm, Twin x) {
    Node *fused = node_instead(old, &op_FusedGroupNorm, GROUP_NORM_GROUPED);
    fused->name = node_label(norm);
    fused->provenance = norm->provenance;
    for (size_t i = 0; i < norm->attributes.count; i++)
        attr_set(fused, norm->attributes.items[i]);
    node_set_input(fused, 0, x.value);
    for (size_t i = GROUP_NORM_SCALE; i <= GROUP_NORM_BIAS; i++)
        node_set_input(fused, i, node_input(norm, i));
    take_over(fused, old);
    give_twins(twins, fused, x.rank);
    return fused;
}

// A 0 in a shape means the same to both Reshapes, or one has none.
static const Node *rules_zeros(const Node *first, const Node *last) {
    if (attr_int(first, "allowzero", 0) == attr_int(last, "allowzero", 0))
        return first;
    for (int i = 0; i < 2; i++) {
        Ints dims = ints_of(node_input(i ? last : first, 1));
        size_t k = 0;
        while (k < dims.count && dims.items[k] != 0)
            k++;
        if (k > 0 && k == dims.count)
            return i ? first : last;
    }
    return NULL;
}

static void move_reshaped_norm(Twins *twins, Node *last) {
    const Node *norm = made_only_by(node_input(last, 0), op_FusedChannelNorm.name, last);
    const Node *first = has_form(norm, "InstanceNormalization")
                            ? made_by(node_input(norm, 0), "Reshape", last)
                            : NULL;
    Twin x = known_twin(twins, first ? node_input(first, 0) : NULL);
    const Node *ruling = x.value ? rules_zeros(first, last) : NULL;
    Value *restored = node_input(last, 1);
    if (!ruling || extent_of(&twins->extents, restored).count != x.rank)
        return;
    Node *fused = group_norm_instead(twins, last, norm, x);
    attr_set_int(fused, "allowzero", attr_int(ruling, "allowzero", 0));
    node_set_input(fused, GROUP_NORM_GROUPED, node_input(first, 1));
    node_set_input(fused, GROUP_NORM_RESTORED, restored);
}

// ---- Nodes whose operands must agree

// Whether it is a constant that varies along the channels at most.
static bool is_by_channel(const Value *value, int rank) {
    const Literal *literal = constant_of(value);
    if (!literal || literal->rank > (size_t)rank)
        return false;
    size_t later_axes = (size_t)rank - 2;
    return literal->count == 1 || (literal->rank > later_axes &&
                                   literal->dims[literal->rank - 1 - later_axes] == literal->count);
}

static Value *as_vector(Value *constant) {
    if (constant->initializer->count == 1)
        return constant;
    Graph *graph = constant->graph;
    Literal *literal = arena_copy(graph->model->arena, constant->initializer, 1, sizeof *literal);
    literal->rank = 1;
    literal->dims = &literal->count;
    return initializer_derived(graph, constant, "channels_last", literal);
}

// Returns the rank of the twins, or 0 if the node stays as it is.
static int move_operands(Twins *twins, Node *node) {
    int rank = 0;
    for (size_t i = 0; i < node->input_count; i++)
        rank = MAX(rank, known_twin(twins, node_input(node, i)).rank);
    bool is_concat = node_is(node, "Concat");
    bool broadcasts = !is_concat && !node_is(node, "SwiGLU") && !node_is(node, "GeGLU");
    for (size_t i = 0; rank && i < node->input_count; i++) {
        const Value *operand = node_input(node, i);
        int own = extent_of(&twins->extents, operand).rank;
        if (operand && known_twin(twins, operand).rank != rank && own != rank &&
            !(broadcasts && own >= 0 && own < rank))
            return 0;
    }
    if (!rank || (is_concat && !move_axis(node, (Twin){node_input(node, 0), rank})))
        return 0;
    for (size_t i = 0; i < node->input_count; i++) {
        Value *operand = node_input(node, i);
        int own = extent_of(&twins->extents, operand).rank;
        if (broadcasts && is_by_channel(operand, rank))
            node_set_input(node, i, as_vector(operand));
        else if (operand && own != 0)
            node_set_input(node, i, twin_for(twins, node, operand, rank, rank - own));
    }
    return rank;
}

static void move_conv(Twins *twins, Node *layer) {
    int rank = layer_least_rank(layer);
    if (rank < 3 || rank > MOST_RANK)
        return;
    node_set_input(layer, LAYER_X, twin_for(twins, layer, node_input(layer, LAYER_X), rank, 0));
    twins->has_met_conv = true;
    attr_set_int(layer, "channels_last", 1);
    give_twins(twins, layer, rank);
}

// With one scale for all, these are elementwise.
static bool quantizes_per_tensor(const Node *node) {
    if (!node_is(node, "QuantizeLinear") && !node_is(node, "DequantizeLinear"))
        return false;
    const Literal *scale = constant_of(node_input(node, 1));
    return scale && scale->count == 1;
}

// A model that puts the channels first by itself, as after a layer norm, has the twin already.
static void note_own_twin(Twins *twins, const Node *node) {
    int rank = (int)permutation_of(node).count;
    if (twins->has_met_conv && rank >= 3 && rank <= MOST_RANK &&
        is_permutation(node, TO_FIRST[rank], rank) && node->outputs[0]->id < twins->first_new_value)
        twins->of_value[node->outputs[0]->id] = (Twin){node_input(node, 0), rank};
}

static void visit(Twins *twins, Node *node) {
    Twin x = known_twin(twins, node_input(node, 0));
    if (node->def == &op_FusedConv) {
        move_conv(twins, node);
    } else if (op_has(node, OP_ELEMENTWISE) || node_is(node, "Concat")) {
        int rank = move_operands(twins, node);
        if (rank)
            give_twins(twins, node, rank);
    } else if (x.value && quantizes_per_tensor(node)) {
        node_set_input(node, 0, x.value);
        give_twins(twins, node, x.rank);
    } else if (node_is(node, "Transpose") && !x.value) {
        note_own_twin(twins, node);
    } else if (node_is(node, "Reshape") && !twins->needs_gradients) {
        move_reshaped_norm(twins, node);
    } else if (has_mixed_floats(x.value) && !twins->needs_gradients &&
               (has_form(node, "InstanceNormalization") || has_form(node, "GroupNormalization"))) {
        group_norm_instead(twins, node, node, x);
    } else if (has_mixed_floats(x.value) && node->def && node_output(node, 0)) {
        const char *op_type = node->op_type;
        for (size_t i = 0; i < COUNT_OF(RULES); i++) {
            Node *moved = same(op_type, RULES[i].op_type) ? RULES[i].move(node, x) : NULL;
            if (moved)
                give_twins(twins, moved, x.rank);
        }
    }
}

void put_channels_last(Model *model, bool needs_gradients) {
    Arena *scratch = scratch_arena();
    Twins twins = {NEW_ARRAY(scratch, Twin, model->value_count), model->value_count,
                   infer_extents(scratch, model), needs_gradients};
    uint32_t first_new_node = model->node_count;
    FOR_ALL_NODES(node, model->graph)
        if (node->id < first_new_node && reads_elements(node))
            visit(&twins, node);
    arena_free(scratch);
}
