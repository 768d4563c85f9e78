// The gradient of Resize: its passes in reverse, each adding where the forward one read.
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/layers/lines.h"
#include "ops/vision/resize_axis.h"

typedef struct {
    const Tensor *dy, *dx;
    bool is_nearest;
    Filter filters[MAX_RANK];
    int first_axis;       // of a plane: none before it changes
    int64_t largest_size; // of a plane between passes
} Adjoint;

// From [outer, length, inner] to [outer, size, inner].
VECTORIZED static void unfilter(const Adjoint *adjoint, const Filter *filter, Lines lines,
                                int64_t size, float *restrict to, const float *from) {
    int64_t inner = lines.inner;
    memset(to, 0, (size_t)(lines.outer * size * inner) * sizeof *to);
    for (int64_t line = 0; line < lines.outer; line++)
        for (int64_t i = filter->inside_begin; i < filter->inside_end; i++)
            for (int64_t tap = 0; tap < (adjoint->is_nearest ? 1 : filter->counts[i]); tap++) {
                float weight =
                    adjoint->is_nearest ? 1 : (float)filter->weights[i * filter->width + tap];
                float *sums = to + (line * size + filter->firsts[i] + tap) * inner;
                const float *terms = from + (line * lines.length + i) * inner;
                if (inner == 1)
                    *sums += weight * *terms;
                else
                    for (int64_t j = 0; j < inner; j++)
                        sums[j] += weight * terms[j];
            }
}

static void unresize_planes(void *context, int64_t begin, int64_t end) {
    const Adjoint *adjoint = context;
    Arena *arena = scratch_arena();
    float *planes[] = {floats_new(arena, adjoint->largest_size),
                       floats_new(arena, adjoint->largest_size)};
    for (int64_t number = begin; number < end; number++) {
        Shape shape = adjoint->dy->shape;
        for (int axis = 0; axis < adjoint->first_axis; axis++)
            shape.dims[axis] = 1;
        int turn = 0;
        floats_copy(planes[turn], adjoint->dy, number * shape_count(&shape), shape_count(&shape));
        for (int axis = adjoint->first_axis; axis < shape.rank; axis++) {
            if (adjoint->filters[axis].is_identity)
                continue;
            int64_t size = adjoint->dx->shape.dims[axis];
            unfilter(adjoint, &adjoint->filters[axis], lines_along(&shape, axis), size,
                     planes[!turn], planes[turn]);
            shape.dims[axis] = size;
            turn = !turn;
        }
        floats_write(adjoint->dx, number * shape_count(&shape), shape_count(&shape), planes[turn]);
    }
    arena_free(arena);
}

static void resize_grad_run(const OpCall *call) {
    OpCall forward = adjoint_as_forward(call);
    ResizeMethod method = resize_method(call->node);
    ResizeAxis axes[MAX_RANK];
    resize_axes(&forward, axes);
    int rank = call->out[0]->shape.rank;
    Adjoint adjoint = {call->in[ADJOINT_DY], call->out[0], method.mode == RESIZE_NEAREST,
                       .first_axis = rank, .largest_size = 1};
    if (tensor_count(adjoint.dy) == 0) {
        memset(adjoint.dx->data, 0, tensor_size(adjoint.dx));
        return;
    }
    for (int axis = rank - 1; axis >= 0; axis--) {
        adjoint.filters[axis] = resize_filter(call->scratch, &method, &axes[axis]);
        if (!adjoint.filters[axis].is_identity)
            adjoint.first_axis = axis;
    }
    for (int axis = adjoint.first_axis; axis < rank; axis++)
        adjoint.largest_size *= MAX(axes[axis].input, axes[axis].output);
    parallel_for(shape_span(&adjoint.dx->shape, 0, adjoint.first_axis),
                 grain_for(adjoint.largest_size), unresize_planes, &adjoint);
}

static const OpDef op_ResizeGrad = {ADJOINT_OP("ResizeGrad", "BaabbA"), .run = resize_grad_run};

void resize_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_ResizeGrad, b->dy));
}
