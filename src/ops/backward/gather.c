// The gradient of Gather, which for an embedding is as large as the table.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/layers/lines.h"
#include "ops/movement/indexing.h"

enum { PIECE = 1024 };

typedef struct {
    const Tensor *dy;
    float *dx;
    Lines lines;
    const int64_t *positions;
    int64_t count;
} Scatter;

VECTORIZED static void add_slice(float *restrict to, const Tensor *dy, int64_t first,
                                 int64_t length) {
    float buffer[PIECE];
    for (int64_t done = 0; done < length; done += PIECE) {
        int64_t count = MIN(length - done, PIECE);
        const float *from = floats_read(dy, first + done, count, buffer);
        for (int64_t j = 0; j < count; j++)
            to[done + j] += from[j];
    }
}

// A thread owns a range of the result's slices, and adds to them in the order of the indices.
static void add_slices(void *context, int64_t begin, int64_t end) {
    const Scatter *scatter = context;
    int64_t length = scatter->lines.length, inner = scatter->lines.inner;
    memset(scatter->dx + begin * inner, 0, (size_t)((end - begin) * inner) * sizeof(float));
    for (int64_t outer = begin / length; outer * length < end; outer++)
        for (int64_t i = 0; i < scatter->count; i++) {
            int64_t slice = outer * length + scatter->positions[i];
            if (slice >= begin && slice < end)
                add_slice(scatter->dx + slice * inner, scatter->dy,
                          (outer * scatter->count + i) * inner, inner);
        }
}

static void gather_grad_run(const OpCall *call) {
    const Tensor *dx = call->out[0], *indices = call->in[1];
    int axis = axis_of(attr_int(call->node, "axis", 0), dx->shape.rank);
    int64_t count = tensor_count(dx);
    Scatter scatter = {
        call->in[ADJOINT_DY], dx->dtype == DTYPE_F32 ? dx->data : floats_new(call->scratch, count),
        lines_along(&dx->shape, axis),
        positions_along_axis(call->scratch, &dx->shape, indices, axis), tensor_count(indices)};
    parallel_for(scatter.lines.outer * scatter.lines.length, grain_for(scatter.lines.inner),
                 add_slices, &scatter);
    floats_write(dx, 0, count, scatter.dx);
}

static const OpDef op_GatherGrad = {ADJOINT_OP("GatherGrad", "BCdddA"), .run = gather_grad_run};

void gather_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_GatherGrad, b->dy));
}
