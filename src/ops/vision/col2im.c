// Col2Im adds the taps of a sliding window back into the image that they came from.
#include <inttypes.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/layers/window.h"
#include "ops/movement/arguments.h"
#include "ops/op.h"

typedef struct {
    Window window;
    Shape image;
    int64_t taps, positions;
    const float *columns;
    float *planes;
} Col2Im;

static Col2Im read_col2im(const OpCall *call) {
    Shape block = sizes_from_input(call->in[2], "block_shape");
    Col2Im job = {.image = sizes_from_input(call->in[1], "image_shape"), .positions = 1};
    if (job.image.rank == 0)
        fail("'image_shape' must not be empty");
    job.window = window_of(call->node, job.image, &block);
    job.taps = dims_count(block.dims, (size_t)block.rank);
    for (int axis = 0; axis < job.window.rank; axis++)
        job.positions = dim_product(job.positions, job.window.axes[axis].output);
    return job;
}

static void col2im_shape(const OpCall *call) {
    require_rank(call->in[0], "input", 3);
    const Shape *columns = &call->in[0]->shape;
    Col2Im job = read_col2im(call);
    if (columns->dims[1] % job.taps != 0 || columns->dims[2] != job.positions)
        fail("an input of shape %s does not hold %" PRId64 " blocks of %" PRId64 " elements",
             shape_text(columns).chars, job.positions, job.taps);
    Shape shape = SHAPE(columns->dims[0], columns->dims[1] / job.taps);
    for (int axis = 0; axis < job.image.rank; axis++)
        shape_push(&shape, job.image.dims[axis]);
    call->out[0]->shape = shape;
}

// The image row on which a row of positions lies for a tap, both counted without the last axis.
// Negative for one in the padding.
static int64_t image_row(const Window *window, int64_t positions_row, int64_t tap) {
    int64_t row = 0, stride = 1;
    for (int a = window->rank - 2; a >= 0; a--) {
        const WindowAxis *axis = &window->axes[a];
        int64_t element = window_element(axis, positions_row % axis->output, tap % axis->kernel);
        if (element < 0 || element >= axis->input)
            return -1;
        row += element * stride;
        stride *= axis->input;
        positions_row /= axis->output;
        tap /= axis->kernel;
    }
    return row;
}

VECTORIZED static void add_tap(const Col2Im *job, float *restrict plane, const float *values,
                               int64_t tap) {
    const WindowAxis *last = &job->window.axes[job->window.rank - 1];
    WindowRange inside = window_positions_inside(last, tap % last->kernel);
    int64_t first = window_element(last, 0, tap % last->kernel);
    for (int64_t row = 0; row * last->output < job->positions; row++, values += last->output) {
        int64_t target = image_row(&job->window, row, tap / last->kernel);
        if (target >= 0)
            for (int64_t i = inside.begin; i < inside.end; i++)
                plane[target * last->input + first + i * last->stride] += values[i];
    }
}

static void col2im_planes(void *context, int64_t begin, int64_t end) {
    const Col2Im *job = context;
    int64_t area = shape_count(&job->image);
    for (int64_t i = begin; i < end; i++) {
        float *plane = job->planes + i * area;
        memset(plane, 0, (size_t)area * sizeof *plane);
        for (int64_t tap = 0; tap < job->taps; tap++)
            add_tap(job, plane, job->columns + (i * job->taps + tap) * job->positions, tap);
    }
}

static void col2im_run(const OpCall *call) {
    Col2Im job = read_col2im(call);
    job.columns = call->in[0]->data;
    job.planes = call->out[0]->data;
    parallel_for(shape_span(&call->out[0]->shape, 0, 2), grain_for(job.taps * job.positions),
                 col2im_planes, &job);
}

static const char *col2im_lacks(const Node *node) {
    return node_input(node, 0)->type.dtype == DTYPE_I64 ? "int64 elements" : NULL;
}

const OpDef op_Col2Im = {"Col2Im",
                         .precision = CLASS_FOLLOW,
                         .shape = col2im_shape,
                         .shape_inputs = INPUT(1) | INPUT(2),
                         .run = col2im_run,
                         .types = ONLY(DTYPE_F32) | ONLY(DTYPE_I64),
                         .lacks = col2im_lacks,
                         .gradient = col2im_gradient};
