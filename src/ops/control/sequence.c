// Sequences. They share their items, so changing one copies no elements.
#include <inttypes.h>

#include "ops/backward/rules.h"
#include "ops/control/pieces.h"
#include "ops/movement/arguments.h"
#include "ops/op.h"

static Tensor *sequence_output(const OpCall *call, int64_t length) {
    call->out[0]->kind = TENSOR_SEQUENCE;
    return call_output(call, 0, SHAPE(length));
}

static void hold_items(const OpCall *call, Tensor *to, const Tensor *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = tensor_hold(call->heap, &from[i]);
}

// A position in input 0, from the front, of at most `last`. That is also the default.
static int64_t position_of(const OpCall *call, const Tensor *given, int64_t last) {
    int64_t length = tensor_count(call->in[0]);
    if (given)
        require_count(given, "position", 1);
    int64_t position = given ? tensor_int(given, 0) : last;
    if (position < -length || position > last)
        fail("position %" PRId64 " is out of range for a sequence of %" PRId64, position, length);
    return position < 0 ? position + length : position;
}

static void empty_run(const OpCall *call) {
    sequence_output(call, 0);
}

const OpDef op_SequenceEmpty = {"SequenceEmpty", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                                .result = {.attribute = "dtype", .fallback = DTYPE_F32},
                                .run = empty_run};

static void construct_run(const OpCall *call) {
    Tensor *items = sequence_output(call, (int64_t)call->input_count);
    for (size_t i = 0; i < call->input_count; i++) {
        if (!call->in[i])
            fail("input %zu is missing", i);
        items[i] = tensor_hold(call->heap, call->in[i]);
    }
}

const OpDef op_SequenceConstruct = {"SequenceConstruct", .traits = OP_MOVES,
                                    .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)},
                                    .run = construct_run};

static void at_run(const OpCall *call) {
    const Tensor *items = call->in[0]->data;
    int64_t position = position_of(call, call->in[1], tensor_count(call->in[0]) - 1);
    *call->out[0] = tensor_hold(call->heap, &items[position]);
}

const OpDef op_SequenceAt = {"SequenceAt",
                             .traits = OP_MOVES,
                             .precision = CLASS_FOLLOW,
                             .result = {.like = INPUT(0)},
                             .run = at_run,
                             .gradient = sequence_at_gradient};

static void insert_run(const OpCall *call) {
    if (call->in[1]->dtype != call->in[0]->dtype)
        fail("a tensor of %s cannot join a sequence of %s", dtype_name(call->in[1]->dtype),
             dtype_name(call->in[0]->dtype));
    const Tensor *from = call->in[0]->data;
    int64_t length = tensor_count(call->in[0]), position = position_of(call, call->in[2], length);
    Tensor *items = sequence_output(call, length + 1);
    hold_items(call, items, from, position);
    hold_items(call, items + position, call->in[1], 1);
    hold_items(call, items + position + 1, from + position, length - position);
}

const OpDef op_SequenceInsert = {"SequenceInsert", .traits = OP_MOVES | OP_ONE_PRECISION,
                                 .precision = CLASS_FOLLOW, .run = insert_run};

static void erase_run(const OpCall *call) {
    const Tensor *from = call->in[0]->data;
    int64_t last = tensor_count(call->in[0]) - 1, position = position_of(call, call->in[1], last);
    Tensor *items = sequence_output(call, last);
    hold_items(call, items, from, position);
    hold_items(call, items + position, from + position + 1, last - position);
}

const OpDef op_SequenceErase = {"SequenceErase", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                                .run = erase_run};

static void length_run(const OpCall *call) {
    *(int64_t *)call_output(call, 0, (Shape){0}) = tensor_count(call->in[0]);
}

const OpDef op_SequenceLength = {"SequenceLength", .traits = OP_TAKES_HALF,
                                 .precision = CLASS_FOLLOW, .run = length_run};

static void split_by_sizes(const OpCall *call, int axis) {
    const Tensor *whole = call->in[0], *sizes = call->in[1];
    require_rank(sizes, "split", 1);
    int64_t count = tensor_count(sizes), length = whole->shape.dims[axis], begin = 0;
    Tensor *items = sequence_output(call, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t size = tensor_int(sizes, i);
        if (size < 0 || size > length - begin)
            fail("a piece of %" PRId64 " does not fit the %" PRId64 " that are left", size,
                 length - begin);
        items[i] = piece_of(call->heap, whole, axis, begin, size);
        begin += size;
    }
    if (begin != length)
        fail("the pieces add up to %" PRId64 ", but the axis has %" PRId64, begin, length);
}

static void split_run(const OpCall *call) {
    const Tensor *whole = call->in[0], *split = call->in[1];
    int axis = axis_of(attr_int(call->node, "axis", 0), whole->shape.rank);
    if (split && split->shape.rank > 0) {
        split_by_sizes(call, axis);
        return;
    }
    int64_t size = split ? tensor_int(split, 0) : 1, length = whole->shape.dims[axis];
    if (size < 1)
        fail("the size of a piece must be positive, but is %" PRId64, size);
    // PyTorch exports unbind with a split of 1, and counts on keepdims although ONNX says to ignore
    // it.
    bool keeps_axis = size > 1 || attr_int(call->node, "keepdims", 1);
    int64_t count = length / size + (length % size != 0);
    Tensor *items = sequence_output(call, count);
    for (int64_t i = 0; i < count; i++)
        items[i] = keeps_axis
                       ? piece_of(call->heap, whole, axis, i * size, MIN(size, length - i * size))
                       : layer_of(call->heap, whole, axis, i);
}

const OpDef op_SplitToSequence = {"SplitToSequence",         .traits = OP_MOVES,
                                  .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)},
                                  .run = split_run,          .gradient = identity_gradient};

static void concat_run(const OpCall *call) {
    const Tensor *items = call->in[0]->data;
    int64_t count = tensor_count(call->in[0]), axis = attr_int(call->node, "axis", 0);
    if (count == 0)
        fail("the sequence is empty");
    *call->out[0] = attr_int(call->node, "new_axis", 0)
                        ? pieces_stacked(call->heap, items, count, axis)
                        : pieces_concatenated(call->heap, items, count, axis);
}

const OpDef op_ConcatFromSequence = {"ConcatFromSequence", .traits = OP_MOVES,
                                     .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)},
                                     .run = concat_run};
