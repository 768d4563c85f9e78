#include "compile/input_kinds.h"

#include <math.h>

#include "ops/constant.h"
#include "ops/op.h"

// The bound keeps the work linear in the size of the graph.
enum { MOST_VISITS = 256 };
enum {
    MOST_SETTINGS = 4,
    MOST_CHANNELS = 4,
    SHORTEST_EMBEDDING = 128,
    SHORTEST_AUDIO = 1024,
    SMALLEST_SIDE = 16
};

// What the readers of an input, and of its copies, say about it.
typedef struct {
    bool are_floats;
    bool indexes, masks, counts, is_number;
    int64_t lowest, highest;
    const Literal *table; // the first that it picks rows of
    int64_t table_offset;
    int visits;
} Clues;

static const Value *other_operand(const Use *use) {
    return use->node->input_count == 2 ? node_input(use->node, use_index(use) == 0) : NULL;
}

static void note_rows(Clues *clues, int64_t rows, int64_t offset) {
    int64_t lowest = MAX(-offset, 0), highest = rows - 1 - offset;
    clues->lowest = clues->indexes ? MAX(clues->lowest, lowest) : lowest;
    clues->highest = clues->indexes ? MIN(clues->highest, highest) : highest;
    clues->indexes = true;
}

static bool keeps_shape(const Node *node) {
    return op_has(node, OP_CONVERTS) || node_is(node, "Identity") ||
           node_is(node, "DequantizeLinear");
}

static void note_table(Clues *clues, const Node *gather, int64_t offset) {
    const Value *data = node_input(gather, 0);
    for (int i = 0; i < MOST_VISITS && data->producer && keeps_shape(data->producer); i++)
        data = node_input(data->producer, 0);
    const Literal *table = value_literal(data);
    int64_t axis = attr_int(gather, "axis", 0);
    axis += table && axis < 0 ? (int64_t)table->rank : 0;
    if (!table || axis < 0 || axis >= (int64_t)table->rank)
        return;
    note_rows(clues, table->dims[axis], offset);
    if (!clues->table && axis == 0) {
        clues->table = table;
        clues->table_offset = offset;
    }
}

static bool compares(const Node *node) {
    return op_has(node, OP_ELEMENTWISE) && node->input_count == 2 &&
           node->outputs[0]->type.dtype == DTYPE_BOOL;
}

// As in (1 - mask) * -10000.
static bool feeds_huge_factor(const Value *value) {
    enum { HUGE_FACTOR = 1000 };
    FOR_USES(use, value)
        if (node_is(use->node, "Mul") && fabsf(scalar_behind(other_operand(use))) >= HUGE_FACTOR)
            return true;
    return false;
}

static bool shows_mask(const Clues *clues, const Use *use) {
    const Node *node = use->node;
    float other = scalar_behind(other_operand(use));
    if (op_has(node, OP_CONVERTS))
        return node->outputs[0]->type.dtype == DTYPE_BOOL;
    if (node_is(node, "Sub") && other == 1)
        return !clues->are_floats || feeds_huge_factor(node->outputs[0]);
    return !clues->are_floats && compares(node) && (other == 0 || other == 1);
}

static bool shows_length(const Use *use) {
    const Node *node = use->node;
    bool is_recurrent = node_is(node, "LSTM") || node_is(node, "GRU") || node_is(node, "RNN");
    return (compares(node) && !value_literal_behind(other_operand(use))) ||
           (node_is(node, "Range") && use_index(use) == 1) || (is_recurrent && use_index(use) == 4);
}

static bool passes_on(const Use *use) {
    const Node *node = use->node;
    if (node_is(node, "Concat") || (node_is(node, "Where") && use_index(use) > 0))
        return true;
    return use_index(use) == 0 && (op_has(node, OP_MOVES | OP_CONVERTS) || node_is(node, "Clip"));
}

// `offset` has been added to the input on the way to the value.
static void follow(Clues *clues, const Value *value, int64_t offset) {
    FOR_USES(use, value) {
        const Node *node = use->node;
        if (!node->def || !node_output(node, 0) || op_has(node, OP_SHAPE_ONLY))
            continue;
        if (clues->visits++ > MOST_VISITS)
            return;
        float addend = node_is(node, "Add") ? scalar_behind(other_operand(use)) : NAN;
        float depth = node_is(node, "OneHot") ? scalar_behind(node_input(node, 1)) : NAN;
        clues->masks |= shows_mask(clues, use);
        clues->counts |= shows_length(use);
        clues->is_number |= dtype_in(value->type.dtype, FLOATS);
        if (node_is(node, "Gather") && use_index(use) == 1)
            note_table(clues, node, offset);
        else if (use_index(use) == 0 && depth >= 1 && depth <= 0x1p24F)
            note_rows(clues, (int64_t)depth, offset);
        else if (fabsf(addend) <= 0x1p24F && addend == floorf(addend))
            follow(clues, node->outputs[0], offset + (int64_t)addend);
        else if (passes_on(use))
            for (size_t i = 0; i < node->output_count; i++)
                if (node->outputs[i])
                    follow(clues, node->outputs[i], offset);
    }
}

static float row_peak(const float *row, int64_t length) {
    float peak = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < length; i++)
        peak = MAX(peak, fabsf(row[i]));
    return peak;
}

static void offer_row(InputUse *ids, float peaks[LOUD_ROWS], int64_t id, float peak) {
    int place = LOUD_ROWS;
    for (; place > 0 && peak > peaks[place - 1]; place--)
        if (place < LOUD_ROWS) {
            peaks[place] = peaks[place - 1];
            ids->loud[place] = ids->loud[place - 1];
        }
    if (place < LOUD_ROWS) {
        peaks[place] = peak;
        ids->loud[place] = id;
    }
}

static InputUse ids_for(const Clues *clues) {
    enum { PIECE = 1 << 18 };
    InputUse ids = {INPUT_IDS, clues->lowest, clues->highest};
    for (int i = 0; i < LOUD_ROWS; i++)
        ids.loud[i] = ids.lowest;
    const Literal *table = clues->table;
    if (!table || !table->count || table->sparse_values || !dtype_in(table->dtype, MIXED_FLOATS))
        return ids;
    Arena *scratch = scratch_arena();
    int64_t length = table->count / table->dims[0], at_once = MAX(PIECE / length, 1);
    float *rows = arena_buffer(scratch, (size_t)(at_once * length), sizeof *rows);
    float peaks[LOUD_ROWS] = {0};
    for (int64_t first = ids.lowest; first <= ids.highest; first += at_once) {
        int64_t count = MIN(ids.highest + 1 - first, at_once);
        literal_read_floats(table, (first + clues->table_offset) * length, count * length, rows);
        for (int64_t i = 0; i < count; i++)
            offer_row(&ids, peaks, first + i, row_peak(rows + i * length, length));
    }
    arena_free(scratch);
    return ids;
}

static bool has_size(const Declaration *input, int axis, int64_t low, int64_t high) {
    return input->dims[axis].size >= low && input->dims[axis].size <= high;
}

static bool may_reach(const Declaration *input, int axis, int64_t size) {
    return input->dims[axis].size < 0 || input->dims[axis].size >= size;
}

// Colours come before both sides or after both. Negative if there is no such axis.
static int channel_axis(const Declaration *input) {
    int last = input->rank - 1;
    if (input->rank < 3 || !may_reach(input, last - 1, SMALLEST_SIDE))
        return -1;
    // At rank 3, a leading 1 is more likely a batch.
    int64_t fewest = input->rank == 3 ? 3 : 1;
    bool has_free_channels = input->rank == 4 && input->dims[1].size < 0;
    if (has_size(input, last, fewest, MOST_CHANNELS) && may_reach(input, last - 2, SMALLEST_SIDE))
        return input->rank > 3 ? last : -1;
    bool are_first = has_size(input, last - 2, fewest, MOST_CHANNELS) || has_free_channels;
    return are_first && may_reach(input, last, SMALLEST_SIDE) ? last - 2 : -1;
}

static bool is_waveform(const Declaration *input) {
    int last = input->rank - 1;
    bool is_one_track = input->rank < 3 || (input->rank == 3 && has_size(input, 1, 1, 2));
    return last >= 0 && is_one_track && may_reach(input, last, SHORTEST_AUDIO);
}

static bool is_small(const Declaration *input) {
    for (int axis = 1; axis < input->rank; axis++)
        if (!has_size(input, axis, 1, 1))
            return false;
    return input->rank == 0 || (input->rank > 0 && has_size(input, 0, 1, MOST_SETTINGS));
}

static InputKind kind_of_integers(const Declaration *input, const Clues *clues) {
    const char *name = input->value->name;
    if (mentions(name, "position") || (input->rank <= 1 && mentions(name, "time")))
        return INPUT_POSITIONS;
    if (input->rank <= 1 && (clues->counts || mentions(name, "len")))
        return INPUT_LENGTHS;
    return input->rank > 1 && (clues->masks || clues->is_number) ? INPUT_MASK : INPUT_PLAIN;
}

static InputUse use_of(const Declaration *input, bool reads_tables) {
    DType dtype = input->value->type.dtype;
    Clues clues = {dtype_in(dtype, FLOATS)};
    follow(&clues, input->value, 0);
    bool is_named_mask = mentions(input->value->name, "mask");
    if (clues.indexes && clues.lowest <= clues.highest)
        return reads_tables ? ids_for(&clues) : (InputUse){INPUT_IDS};
    if (dtype == DTYPE_BOOL || is_named_mask || (clues.are_floats && clues.masks))
        return (InputUse){is_small(input) ? INPUT_PLAIN : INPUT_MASK};
    if ((clues.are_floats || dtype == DTYPE_U8) && channel_axis(input) >= 0)
        return (InputUse){INPUT_IMAGE, .channel_axis = channel_axis(input)};
    if ((clues.are_floats || dtype == DTYPE_I16) && is_waveform(input))
        return (InputUse){INPUT_AUDIO};
    if (clues.are_floats && input->rank == 2 && may_reach(input, 1, SHORTEST_EMBEDDING))
        return (InputUse){INPUT_EMBEDDING};
    if (clues.are_floats)
        return (InputUse){is_small(input) ? INPUT_SETTINGS : INPUT_PLAIN};
    return (InputUse){kind_of_integers(input, &clues)};
}

const InputUse *find_input_uses(Arena *arena, const Graph *graph) {
    InputUse *uses = NEW_ARRAY(arena, InputUse, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].value->initializer)
            uses[i] = use_of(&graph->inputs.items[i], true);
    return uses;
}

InputKind input_kind(const Declaration *input) {
    return use_of(input, false).kind;
}
