#include "measure/ranges.h"

#include "base/vectorize.h"
#include "ops/op.h"

// Neighbours mostly share an exponent, so one counter for all would wait on its own stores.
enum { PIECE = 4096, LANES = 4, MANTISSA_BITS = 23 };
static const uint32_t MAGNITUDE = 0x7fffffff, INFINITE = 0x7f800000;

// Magnitudes order as their bits do.
typedef struct {
    uint32_t largest, smallest;
    uint64_t zeros;
    uint64_t exponents[LANES][EXPONENTS];
} Tally;

VECTORIZED static void tally_extremes(Tally *tally, const uint32_t *bits, int64_t count) {
    uint32_t largest = tally->largest, smallest = tally->smallest, zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t magnitude = bits[i] & MAGNITUDE;
        uint32_t finite = magnitude < INFINITE ? magnitude : 0;
        uint32_t nonzero = magnitude ? magnitude : INFINITE;
        largest = MAX(largest, finite);
        smallest = MIN(smallest, nonzero);
        zeros += magnitude == 0;
    }
    tally->largest = largest;
    tally->smallest = smallest;
    tally->zeros += zeros;
}

static void tally_tensor(Tally *tally, const Tensor *tensor) {
    union {
        float floats[PIECE];
        uint32_t bits[PIECE];
    } piece;
    for (int64_t done = 0, count = tensor_count(tensor); done < count; done += PIECE) {
        int64_t size = MIN(count - done, PIECE);
        convert_elements(DTYPE_F32, piece.floats, tensor->dtype, element_at(tensor, done), size);
        tally_extremes(tally, piece.bits, size);
        for (int64_t i = 0; i < size; i++)
            tally->exponents[i % LANES][(piece.bits[i] & MAGNITUDE) >> MANTISSA_BITS]++;
    }
}

static float from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static float least_positive(float so_far, float number) {
    return number > 0 && (so_far == 0 || number < so_far) ? number : so_far;
}

static void range_add(Range *range, const Tensor *tensor) {
    Tally tally = {.smallest = INFINITE};
    tally_tensor(&tally, tensor);
    range->largest = MAX(range->largest, from_bits(tally.largest));
    range->lowest_peak = least_positive(range->lowest_peak, from_bits(tally.largest));
    if (tally.smallest < INFINITE)
        range->smallest = least_positive(range->smallest, from_bits(tally.smallest));
    range->zeros += tally.zeros;
    for (int lane = 0; lane < LANES; lane++)
        for (int exponent = 0; exponent < EXPONENTS; exponent++)
            range->exponents[exponent] += tally.exponents[lane][exponent];
    range->exponents[0] -= tally.zeros;
}

static Range *range_at(Ranges *ranges, size_t id) {
    if (!ranges->of[id])
        ranges->of[id] = NEW(ranges->arena, Range);
    return ranges->of[id];
}

static void take(Ranges *ranges, const Value *value, const Tensor *tensor) {
    if (value->id < ranges->count && tensor->kind == TENSOR_DENSE &&
        dtype_in(tensor->dtype, FLOATS))
        range_add(range_at(ranges, value->id), tensor);
}

// What a subgraph is handed, such as a slice of a Scan's input, shows only where it is read.
static bool is_subgraph_input(const Node *reader, const Value *value) {
    return value && value->is_input && value->graph->owner && !op_has(reader, OP_SHAPE_ONLY);
}

// A product inside a fused node, such as an attention's projection, must fit half as its result
// must.
static void take_inner_peak(Ranges *ranges, const Node *part, const Tensor *tensors) {
    const Value *result = expanded_from(part)->outputs[0];
    if (result->id >= ranges->count || part->outputs[0] == result || op_class(part) != CLASS_ALLOW)
        return;
    Range inner = {0}, *range = range_at(ranges, result->id);
    range_add(&inner, &tensors[part->outputs[0]->id]);
    range->largest = MAX(range->largest, inner.largest);
}

static void watch(void *context, const Node *node, const Tensor *tensors) {
    if (expanded_from(node))
        take_inner_peak(context, node, tensors);
    for (size_t i = 0; i < node->input_count; i++)
        if (is_subgraph_input(node, node_input(node, i)))
            take(context, node_input(node, i), &tensors[node_input(node, i)->id]);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            take(context, node->outputs[i], &tensors[node->outputs[i]->id]);
}

Ranges *ranges_new(Arena *arena, const Model *source) {
    Ranges ranges = {arena, NEW_ARRAY(arena, Range *, source->value_count), source->value_count};
    return arena_copy(arena, &ranges, 1, sizeof ranges);
}

Outcome ranges_run(Arena *arena, Ranges *ranges, const StrictModel *strict, NamedTensors inputs,
                   const Watcher *watcher) {
    Watcher both = watchers_in_turn(arena, watcher, &(Watcher){watch, ranges});
    Outcome outcome = strict_model_run(arena, strict, inputs, &both);
    const Graph *graph = strict->prepared->graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        take(ranges, graph->inputs.items[i].value, &outcome.inputs[i]);
    return outcome;
}

void ranges_merge(Ranges *ranges, const Ranges *others) {
    for (size_t id = 0; id < others->count; id++) {
        const Range *other = others->of[id];
        if (!other)
            continue;
        Range *range = range_at(ranges, id);
        range->largest = MAX(range->largest, other->largest);
        range->smallest = least_positive(range->smallest, other->smallest);
        range->lowest_peak = least_positive(range->lowest_peak, other->lowest_peak);
        range->zeros += other->zeros;
        for (int exponent = 0; exponent < EXPONENTS; exponent++)
            range->exponents[exponent] += other->exponents[exponent];
    }
}

Range literal_range(const Literal *literal) {
    Arena *scratch = scratch_arena();
    Range range = {0};
    range_add(&range, &(Tensor){TENSOR_DENSE, literal->dtype, SHAPE(literal->count),
                                (void *)literal_elements(scratch, literal)});
    arena_free(scratch);
    return range;
}
