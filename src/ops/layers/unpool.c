// MaxUnpool. The indices count elements of the output, whether or not output_shape gives its
// shape, since only then does it undo a MaxPool that dropped a border.
#include "ops/gradient.h"
#include "ops/layers/expect.h"
#include "ops/layers/reals.h"
#include "ops/layers/window.h"

static void shape_max_unpool(const OpCall *call) {
    const Shape *x = &call->in[0]->shape;
    expect_shape("I", call->in[1], *x);
    Window window = window_transposed_of(call->node, spatial_shape(x), NULL);
    Shape shape = window_output_shape(&window, x->dims[0], x->dims[1]);
    if (call->in[2]) {
        expect_shape("output_shape", call->in[2], SHAPE(x->rank));
        shape = tensor_as_shape(call->in[2]);
        if (shape.dims[0] != x->dims[0] || shape.dims[1] != x->dims[1])
            fail("output_shape %s must have the batch and the channels of X, which has shape %s",
                 shape_text(&shape).chars, shape_text(x).chars);
    }
    call->out[0]->shape = shape;
}

// On one thread, since overlapping windows repeat an index.
static void run_max_unpool(const OpCall *call) {
    Reals x = reals_of(call->in[0]), y = reals_of(call->out[0]);
    const int64_t *indices = call->in[1]->data;
    int64_t count = tensor_count(call->in[0]), size = tensor_count(call->out[0]);
    memset(y.data, 0, tensor_size(call->out[0]));
    for (int64_t i = 0; i < count; i++) {
        if (indices[i] < 0 || indices[i] >= size)
            fail("index %" PRId64 " is out of range for an output of %" PRId64 " elements",
                 indices[i], size);
        real_set(y, indices[i], real_at(x, i));
    }
}

static void max_unpool_gradient(Backward *b) {
    give(b, 0, EMIT(b, "Gather", EMIT(b, "Reshape", b->dy, EMIT_INTS(b, -1)), b->x[1]));
}

const OpDef op_MaxUnpool = {"MaxUnpool",
                            .precision = CLASS_FOLLOW,
                            .shape = shape_max_unpool,
                            .shape_inputs = INPUT(2),
                            .run = run_max_unpool,
                            .gradient = max_unpool_gradient};
