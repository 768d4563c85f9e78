// Operators that pick elements by index or by condition.
#include <inttypes.h>

#include "ops/backward/rules.h"
#include "ops/constant.h"
#include "ops/movement/arguments.h"
#include "ops/movement/indexing.h"
#include "ops/op.h"

static int data_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", 0), call->in[0]->shape.rank);
}

// An embedding table is often a model's largest weight, so it is worth storing in half.
static PrecisionClass gather_classify(const Node *node) {
    const Literal *table = value_literal_behind(node_input(node, 0));
    bool is_embedding = literal_looks_learned(table) && table->count >= LARGE_CONSTANT;
    return is_embedding ? CLASS_ALLOW : CLASS_FOLLOW;
}

static void gather_shape(const OpCall *call) {
    const Shape *data = &call->in[0]->shape, *indices = &call->in[1]->shape;
    int axis = data_axis(call);
    Shape shape = shape_from(data->dims, (size_t)axis);
    for (int i = 0; i < indices->rank; i++)
        shape_push(&shape, indices->dims[i]);
    for (int i = axis + 1; i < data->rank; i++)
        shape_push(&shape, data->dims[i]);
    call->out[0]->shape = shape;
}

static void gather_run(const OpCall *call) {
    const Tensor *data = call->in[0], *indices = call->in[1];
    int axis = data_axis(call);
    const int64_t *positions = positions_along_axis(call->scratch, &data->shape, indices, axis);
    take_along_axis(call->out[0]->data, data, axis, positions, tensor_count(indices));
}

const OpDef op_Gather = {"Gather",
                         .traits = OP_MOVES,
                         .precision = CLASS_FOLLOW,
                         .classify = gather_classify,
                         .shape = gather_shape,
                         .run = gather_run,
                         .unaligned_inputs = INPUT(0),
                         .gradient = gather_gradient};

static void gather_elements_shape(const OpCall *call) {
    check_element_indices(&call->in[0]->shape, &call->in[1]->shape, data_axis(call));
    call->out[0]->shape = call->in[1]->shape;
}

static void gather_elements_run(const OpCall *call) {
    const Tensor *data = call->in[0];
    Runs runs = runs_of_elements(call->scratch, &data->shape, call->in[1], data_axis(call));
    take_runs(call->out[0]->data, data, runs);
}

const OpDef op_GatherElements = {"GatherElements",           .traits = OP_MOVES,
                                 .precision = CLASS_FOLLOW,  .shape = gather_elements_shape,
                                 .run = gather_elements_run, .gradient = moved_gradient};

static void gather_nd_shape(const OpCall *call) {
    int64_t batch_rank = attr_int(call->node, "batch_dims", 0);
    call->out[0]->shape = shape_of_tuples(&call->in[0]->shape, &call->in[1]->shape, batch_rank);
}

static void gather_nd_run(const OpCall *call) {
    const Tensor *data = call->in[0];
    int batch_rank = (int)attr_int(call->node, "batch_dims", 0);
    Runs runs = runs_of_tuples(call->scratch, &data->shape, call->in[1], batch_rank);
    take_runs(call->out[0]->data, data, runs);
}

const OpDef op_GatherND = {"GatherND",
                           .traits = OP_MOVES,
                           .precision = CLASS_FOLLOW,
                           .shape = gather_nd_shape,
                           .run = gather_nd_run,
                           .gradient = moved_gradient};

static void compress_run(const OpCall *call) {
    const Tensor *condition = call->in[1];
    require_rank(condition, "condition", 1);
    Tensor data = *call->in[0];
    if (!attr_find(call->node, "axis"))
        data.shape = SHAPE(tensor_count(&data));
    int axis = axis_of(attr_int(call->node, "axis", 0), data.shape.rank);

    const uint8_t *is_kept = condition->data;
    int64_t length = tensor_count(condition), dim = data.shape.dims[axis], kept = 0;
    int64_t *positions = arena_buffer(call->scratch, (size_t)length, sizeof *positions);
    for (int64_t i = 0; i < length; i++) {
        positions[kept] = i;
        kept += is_kept[i] != 0;
    }
    if (kept > 0 && positions[kept - 1] >= dim)
        fail("the condition selects index %" PRId64
             ", which is out of range for axis %d of size %" PRId64,
             positions[kept - 1], axis, dim);

    Shape shape = data.shape;
    shape.dims[axis] = kept;
    take_along_axis(call_output(call, 0, shape), &data, axis, positions, kept);
}

const OpDef op_Compress = {"Compress", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                           .run = compress_run, .gradient = moved_gradient};
