// Append: a cache's past, followed by its fresh entries.
#include <inttypes.h>

#include "ops/gradient.h"
#include "ops/movement/arguments.h"
#include "ops/movement/kv_cache.h"

static int append_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", 0), call->in[APPEND_PAST]->shape.rank);
}

static void append_shape(const OpCall *call) {
    const Shape *past = &call->in[APPEND_PAST]->shape, *fresh = &call->in[APPEND_FRESH]->shape;
    int axis = append_axis(call);
    Shape shape = *fresh;
    shape.dims[axis] = past->dims[axis];
    if (past->dims[axis] == 0 ? past->rank != fresh->rank : !shape_equal(past, &shape))
        fail("cannot join shapes %s and %s along axis %d", shape_text(past).chars,
             shape_text(fresh).chars, axis);
    if (call->in[APPEND_STARTS]) {
        require_count(call->in[APPEND_STARTS], "starts", shape.dims[0]);
        shape.dims[axis] = MAX(past->dims[axis], tensor_int(call->in[APPEND_LENGTH], 0));
    } else {
        shape.dims[axis] = dim_sum(past->dims[axis], fresh->dims[axis]);
    }
    call->out[0]->shape = shape;
}

static void append_run(const OpCall *call) {
    const Tensor *fresh = call->in[APPEND_FRESH];
    const int64_t *starts = call->in[APPEND_STARTS] ? call->in[APPEND_STARTS]->data : NULL;
    int axis = append_axis(call);
    int64_t count = fresh->shape.dims[axis], length = call->out[0]->shape.dims[axis];
    for (int64_t row = 0; starts && row < fresh->shape.dims[0]; row++)
        if (starts[row] < 0 || starts[row] > length - count)
            fail("write index %" PRId64 " is out of range for %" PRId64
                 " steps in a cache of %" PRId64,
                 starts[row], count, length);
    append_entries(call->out[0], call->in[APPEND_PAST], view_of(fresh), axis, starts);
}

const OpDef op_Append = {AMPC_OP("Append", "CCbb", "C"),
                         .traits = OP_MOVES,
                         .shape = append_shape,
                         .shape_inputs = INPUT(APPEND_LENGTH),
                         .run = append_run,
                         .pasts = {INPUT(APPEND_PAST)},
                         .gradient = moved_gradient};
