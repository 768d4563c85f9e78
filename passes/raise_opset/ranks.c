// Proves ranks without knowing shapes, for the operators whose newer form depends on one: a Softmax
// on the last axis can stay one node, and an Attention of four axes must not count its heads. A
// rank that no rule proves is unknown, which never changes a result.
#include "ops/op.h"
#include "passes/raise_opset/raise.h"

enum { UNKNOWN = -1, LONGEST = 64 };

// By value id. Counts of elements are followed only as far as it takes to see how long a computed
// shape is, which is the rank of what is reshaped to it.
typedef struct {
    int *ranks, *counts;
} Facts;

static int bounded(int64_t number) {
    return number >= 0 && number <= LONGEST ? (int)number : UNKNOWN;
}

static int rank_at(const Facts *facts, const Node *node, size_t i) {
    return node_input(node, i) ? facts->ranks[node_input(node, i)->id] : UNKNOWN;
}

static int count_at(const Facts *facts, const Node *node, size_t i) {
    if (rank_at(facts, node, i) == 0)
        return 1;
    return node_input(node, i) ? facts->counts[node_input(node, i)->id] : UNKNOWN;
}

static int sum(int a, int b, int64_t offset) {
    return a < 0 || b < 0 ? UNKNOWN : bounded(a + b + offset);
}

static int larger(int a, int b) {
    return a < 0 || b < 0 ? UNKNOWN : MAX(a, b);
}

// Each name in the list has a space on both sides.
static bool is_among(const Node *node, const char *names) {
    size_t length = strlen(node->op_type);
    for (const char *at = names + 1; (at = strstr(at, node->op_type)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static int broadcast_rank(const Facts *facts, const Node *node) {
    int rank = 0;
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i))
            rank = larger(rank, rank_at(facts, node, i));
    return rank;
}

// They were an attribute before they became an input.
static int axes_count(const Facts *facts, const Node *node) {
    return node_input(node, 1) ? count_at(facts, node, 1)
                               : bounded((int64_t)attr_ints(node, "axes").count);
}

static int less(int rank, int axes) {
    return axes < 0 ? UNKNOWN : sum(rank, 0, -axes);
}

static int reduced_rank(const Facts *facts, const Node *node, int rank) {
    int axes = is_among(node, " ArgMax ArgMin ") ? 1 : axes_count(facts, node);
    if (attr_int(node, "keepdims", 1) || (axes == 0 && attr_int(node, "noop_with_empty_axes", 0)))
        return rank;
    return axes ? less(rank, axes) : 0;
}

// Of an equation that spells out its result.
static int einsum_rank(const Node *node) {
    const char *result = strstr(attr_string(node, "equation", ""), "->");
    if (!result || strchr(result, '.'))
        return UNKNOWN;
    int64_t letters = 0;
    for (result += strlen("->"); *result; result++)
        letters += *result != ' ';
    return bounded(letters);
}

static int result_rank(const Facts *facts, const Node *node) {
    int first = rank_at(facts, node, 0), second = rank_at(facts, node, 1);
    if (is_among(node, " Attention AveragePool BatchNormalization Cast CastLike CumSum DepthToSpace"
                       " DequantizeLinear Dropout GatherElements GlobalAveragePool GlobalLpPool"
                       " GlobalMaxPool Hardmax Identity InstanceNormalization LRN"
                       " LayerNormalization LogSoftmax LpNormalization LpPool MaxPool Pad"
                       " QuantizeLinear RMSNormalization Resize RotaryEmbedding Scatter"
                       " ScatterElements ScatterND Slice Softmax SpaceToDepth Split TensorScatter"
                       " Tile TopK Upsample "))
        return first;
    if (op_has(node, OP_ELEMENTWISE))
        return broadcast_rank(facts, node);
    if (is_among(node, " Concat Conv ConvTranspose "))
        return MAX(first, second);
    if (is_among(node, " Range Shape "))
        return 1;
    if (is_among(node, " Flatten Gemm NonZero "))
        return 2;
    if (is_among(node, " GRU LSTM RNN RoiAlign "))
        return 4;
    if (is_among(node, " ArgMax ArgMin ") || strncmp(node->op_type, "Reduce", 6) == 0)
        return reduced_rank(facts, node, first);
    if (node_is(node, "Transpose"))
        return attr_find(node, "perm") ? bounded((int64_t)attr_ints(node, "perm").count) : first;
    if (node_is(node, "MatMul"))
        return first == 1 || second == 1 ? sum(first, second, -2) : larger(first, second);
    if (node_is(node, "Einsum"))
        return einsum_rank(node);
    if (node_is(node, "Gather"))
        return sum(first, second, -1);
    if (node_is(node, "Unsqueeze"))
        return sum(first, axes_count(facts, node), 0);
    if (node_is(node, "Squeeze") && axes_count(facts, node))
        return less(first, axes_count(facts, node));
    if (node_is(node, "Reshape"))
        return count_at(facts, node, 1);
    if (node_is(node, "Expand"))
        return larger(first, count_at(facts, node, 1));
    return node_is(node, "ConstantOfShape") ? count_at(facts, node, 0) : UNKNOWN;
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank);
}

static int shape_length(const Node *node, int rank) {
    int64_t start = clamped_axis(attr_int(node, "start", 0), MAX(rank, 0));
    int64_t end = clamped_axis(attr_int(node, "end", rank), MAX(rank, 0));
    return rank < 0 ? UNKNOWN : bounded(MAX(end - start, 0));
}

static int result_count(const Facts *facts, const Node *node) {
    if (node_is(node, "Shape"))
        return shape_length(node, rank_at(facts, node, 0));
    if (is_among(node, " Cast Identity Reshape Squeeze Unsqueeze "))
        return count_at(facts, node, 0);
    if (node_is(node, "Gather") && rank_at(facts, node, 0) == 1)
        return count_at(facts, node, 1);
    bool is_concat = node_is(node, "Concat");
    bool is_on_vectors = op_has(node, OP_ELEMENTWISE) && broadcast_rank(facts, node) == 1;
    if (!is_concat && !is_on_vectors)
        return UNKNOWN;
    int count = is_concat ? 0 : 1;
    for (size_t i = 0; i < node->input_count; i++)
        if (is_concat)
            count = sum(count, count_at(facts, node, i), 0);
        else if (count == 1)
            count = count_at(facts, node, i);
    return count;
}

static void learn_constant(Facts *facts, const Value *value) {
    const Literal *literal = fixed_literal(value);
    if (literal) {
        facts->ranks[value->id] = bounded((int64_t)literal->rank);
        facts->counts[value->id] = bounded(literal->count);
    }
}

static void learn_declared(Facts *facts, const Declaration *declarations, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const Declaration *declared = &declarations[i];
        if (!declared->value || declared->rank < 0 || declared->type.container != CONTAINER_TENSOR)
            continue;
        facts->ranks[declared->value->id] = bounded(declared->rank);
        if (declared->rank == 1)
            facts->counts[declared->value->id] = bounded(declared->dims[0].size);
    }
}

static void learn_results(Facts *facts, const Node *node) {
    int rank = result_rank(facts, node), count = result_count(facts, node);
    size_t alike = is_among(node, " Split TopK ") ? node->output_count : 1;
    for (size_t i = 0; i < alike; i++) {
        const Value *result = node_output(node, i);
        if (!result)
            continue;
        if (rank != UNKNOWN)
            facts->ranks[result->id] = rank;
        if (count != UNKNOWN)
            facts->counts[result->id] = count;
        learn_constant(facts, result);
    }
}

const int *find_ranks(Arena *arena, const Model *model) {
    Facts facts = {NEW_ARRAY(arena, int, model->value_count),
                   NEW_ARRAY(arena, int, model->value_count)};
    for (uint32_t id = 0; id < model->value_count; id++)
        facts.ranks[id] = facts.counts[id] = UNKNOWN;
    FOR_GRAPHS(graph, model->graph) {
        learn_declared(&facts, graph->value_info.items, graph->value_info.count);
        learn_declared(&facts, graph->outputs, graph->results->input_count);
        learn_declared(&facts, graph->inputs.items, graph->inputs.count);
        for (size_t i = 0; i < graph->initializers.count; i++)
            learn_constant(&facts, graph->initializers.items[i]);
    }
    FOR_ALL_NODES(node, model->graph)
        if (!*node->domain && node->schema) {
            Subject subject;
            subject_open_node(&subject, node);
            learn_results(&facts, node);
            subject_close(&subject);
        }
    return facts.ranks;
}
