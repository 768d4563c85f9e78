// How many axes each value has, as far as the commonest operators tell. The IR has no shapes.
#include "passes/fuse/fuse.h"

static const Extent UNKNOWN = {-1, -1};

Extent extent_of(const Extents *extents, const Value *value) {
    const Literal *literal = weight_behind(value);
    if (literal)
        return (Extent){(int)literal->rank, literal->count <= MAX_RANK ? (int)literal->count : -1};
    return value && value->id < extents->count ? extents->of_value[value->id] : UNKNOWN;
}

static bool keeps_rank(const Node *node) {
    static const char *const NAMES[] = {"AveragePool",
                                        "BatchNormalization",
                                        "Clip",
                                        "CumSum",
                                        "DepthToSpace",
                                        "FusedChannelNorm",
                                        "FusedConv",
                                        "GatherElements",
                                        "GlobalAveragePool",
                                        "GlobalMaxPool",
                                        "Identity",
                                        "LayerNormalization",
                                        "MaxPool",
                                        "Pad",
                                        "Resize",
                                        "Softmax",
                                        "Split",
                                        "Tile",
                                        "Transpose"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (same(node->op_type, NAMES[i]))
            return true;
    return is_reduction(node) && attr_int(node, "keepdims", 1);
}

static Extent of_broadcast(const Extents *extents, const Node *node) {
    Extent whole = {0, 1};
    int length = -1; // of a vector that is not broadcast
    for (size_t i = 0; i < node->input_count && whole.rank >= 0; i++) {
        Extent own = node_input(node, i) ? extent_of(extents, node_input(node, i)) : (Extent){0, 1};
        whole = (Extent){own.rank < 0 ? -1 : MAX(whole.rank, own.rank),
                         own.count == 1 ? whole.count : -1};
        length = own.count > 1 ? own.count : length;
    }
    whole.count = whole.rank == 1 && length > 1 ? length : whole.count;
    return whole;
}

static bool is_only(Ints list, int64_t least, int64_t most) {
    return list.count == 1 && list.items[0] >= least && list.items[0] <= most;
}

// x.shape[-1:], for an x that has axes, as all that is multiplied does.
static bool is_last_size(const Node *node) {
    const Node *shape = node_input(node, 0) ? node_input(node, 0)->producer : NULL;
    return node_is(node, "Slice") && shape && node_is(shape, "Shape") && !shape->attributes.count &&
           is_only(ints_of(node_input(node, 1)), -1, -1) &&
           is_only(ints_of(node_input(node, 2)), MAX_RANK, INT64_MAX) && !node_input(node, 4);
}

static int64_t bound_within(int64_t bound, int count) {
    return bound < 0 ? MAX(bound + count, 0) : MIN(bound, count);
}

static Extent of_slice(const Node *node, Extent x) {
    Ints starts = ints_of(node_input(node, 1)), ends = ints_of(node_input(node, 2));
    if (x.rank != 1 || x.count < 0 || starts.count != 1 || ends.count != 1 || node_input(node, 4))
        return is_last_size(node) ? (Extent){1, 1} : (Extent){x.rank, -1};
    int64_t count = bound_within(ends.items[0], x.count) - bound_within(starts.items[0], x.count);
    return (Extent){1, (int)MAX(count, 0)};
}

static Extent of_concat(const Extents *extents, const Node *node) {
    Extent whole = {-1, 0};
    for (size_t i = 0; i < node->input_count; i++) {
        Extent part = extent_of(extents, node_input(node, i));
        whole.rank = MAX(whole.rank, part.rank);
        whole.count = whole.count < 0 || part.count < 0 ? -1 : whole.count + part.count;
    }
    return whole;
}

static Extent of_shape(const Node *node, int rank) {
    int64_t start = attr_int(node, "start", 0), end = attr_int(node, "end", rank);
    return (Extent){1, start >= 0 && start <= end && (end <= rank) ? (int)(end - start) : -1};
}

// An axis may be listed twice.
static int rank_without(int rank, const Value *list, int count) {
    Ints axes = ints_of(list);
    unsigned gone = 0;
    for (size_t i = 0; i < axes.count; i++)
        if (axes.items[i] >= -rank && axes.items[i] < rank)
            gone |= 1U << axis_of(axes.items[i], rank);
    return axes.count ? rank - __builtin_popcount(gone) : count == 1 ? rank - 1 : -1;
}

// For a node whose second input, `y`, lists axes or sizes.
static Extent of_listed_axes(const Node *node, Extent x, Extent y) {
    if (node_is(node, "Squeeze") && x.count == 1 && !node_input(node, 1))
        return (Extent){0, 1};
    if (x.rank < 0 || y.count <= 0)
        return UNKNOWN;
    if (node_is(node, "Unsqueeze"))
        return (Extent){x.rank + y.count, x.count};
    if (node_is(node, "Squeeze") || is_reduction(node))
        return (Extent){rank_without(x.rank, node_input(node, 1), y.count), -1};
    return node_is(node, "Expand") ? (Extent){MAX(x.rank, y.count), -1} : UNKNOWN;
}

// Of the node's first result.
static Extent infer(const Extents *extents, const Node *node) {
    Extent x = extent_of(extents, node_input(node, 0)), y = extent_of(extents, node_input(node, 1));
    if (node->def == &op_FusedConv && layer_least_rank(node) > 0)
        return (Extent){layer_least_rank(node), -1};
    if (node_is(node, "Slice"))
        return of_slice(node, x);
    if (keeps_rank(node))
        return (Extent){x.rank, -1};
    if (op_has(node, OP_ELEMENTWISE) || node->def == &op_FusedNorm)
        return of_broadcast(extents, node);
    if ((node->def == &op_FusedMatMul || node_is(node, "MatMul")) && MIN(x.rank, y.rank) >= 2)
        return (Extent){MAX(x.rank, y.rank), -1};
    if (node_is(node, "Flatten") || node_is(node, "Gemm"))
        return (Extent){2, -1};
    if (node_is(node, "Concat"))
        return of_concat(extents, node);
    if (node_is(node, "Shape"))
        return of_shape(node, x.rank);
    if (node_is(node, "ConstantOfShape"))
        return (Extent){x.count, -1};
    if (node_is(node, "Reshape"))
        return (Extent){y.count, x.count};
    if (node_is(node, "Gather") && x.rank > 0 && y.rank >= 0)
        return (Extent){x.rank + y.rank - 1, x.rank == 1 ? y.count : -1};
    return of_listed_axes(node, x, y);
}

Extents infer_extents(Arena *arena, const Model *model) {
    Extents extents = {NEW_ARRAY(arena, Extent, model->value_count), model->value_count};
    for (uint32_t id = 0; id < extents.count; id++)
        extents.of_value[id] = UNKNOWN;
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Declaration *input = &model->graph->inputs.items[i];
        if (input->type.container == CONTAINER_TENSOR && !input->value->initializer)
            extents.of_value[input->value->id].rank = input->rank;
    }
    FOR_ALL_NODES(node, model->graph) {
        Extent extent = node->def ? infer(&extents, node) : UNKNOWN;
        extent.count = extent.rank == 0 ? 1 : extent.count;
        if (extent.rank > MAX_RANK || extent.count > MAX_RANK)
            continue;
        for (size_t i = 0; i < (node_is(node, "Split") ? node->output_count : 1); i++)
            if (node_output(node, i))
                extents.of_value[node->outputs[i]->id] = extent;
    }
    return extents;
}
