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
} Job;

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
    const Job *job = context;
    int64_t length = job->lines.length, inner = job->lines.inner;
    memset(job->dx + begin * inner, 0, (size_t)((end - begin) * inner) * sizeof(float));
    for (int64_t outer = begin / length; outer * length < end; outer++)
        for (int64_t i = 0; i < job->count; i++) {
            int64_t slice = outer * length + job->positions[i];
            if (slice >= begin && slice < end)
                add_slice(job->dx + slice * inner, job->dy, (outer * job->count + i) * inner,
                          inner);
        }
}

static void gather_grad_run(const OpCall *call) {
    const Tensor *dx = call->out[0], *indices = call->in[1];
    int axis = axis_of(attr_int(call->node, "axis", 0), dx->shape.rank);
    int64_t count = tensor_count(dx);
    Job job = {
        call->in[ADJOINT_DY], dx->dtype == DTYPE_F32 ? dx->data : floats_new(call->scratch, count),
        lines_along(&dx->shape, axis),
        positions_along_axis(call->scratch, &dx->shape, indices, axis), tensor_count(indices)};
    parallel_for(job.lines.outer * job.lines.length, grain_for(job.lines.inner), add_slices, &job);
    floats_write(dx, 0, count, job.dx);
}

static const OpDef op_GatherGrad = {ADJOINT_OP("GatherGrad", "BCdddA"), .run = gather_grad_run};

void gather_gradient(Backward *b) {
    give(b, 0, emit_adjoint(b, &op_GatherGrad, b->dy));
}
