#include "runtime/quantized.h"

#include "base/parallel.h"
#include "ir/quantized.h"
#include "ops/backward/objective.h"
#include "ops/movement/indexing.h"

InputSet quantized_inputs(const Node *node) {
    InputSet inputs = 0;
    for (size_t i = 0; i < MIN(node->input_count, OP_PORTS); i++)
        if (node_constant(node, i) && node_constant(node, i)->quantization)
            inputs |= INPUT(i);
    return inputs;
}

// Slices of a literal, each of `length` elements, that go into a tensor one after the other.
typedef struct {
    const Quantization *from;
    const Tensor *to;
    int64_t length;
    const int64_t *positions; // `count` of them along an axis of `extent`, for each outer index
    int64_t count, extent;
} Slices;

static void read_elements(void *context, int64_t begin, int64_t end) {
    const Slices *job = context;
    for (int64_t run; begin < end; begin += run) {
        int64_t slice = begin / job->length, within = begin % job->length;
        int64_t source = slice / job->count * job->extent + job->positions[slice % job->count];
        run = MIN(end - begin, job->length - within);
        quantized_read(job->from, source * job->length + within, run, job->to->dtype,
                       element_at(job->to, begin));
    }
}

static void read_slices(Slices slices) {
    parallel_for(tensor_count(slices.to), grain_for(1), read_elements, &slices);
}

static void run_gather(const Kernel *kernel, const OpCall *call) {
    (void)kernel;
    const Shape *table = &call->in[0]->shape;
    int axis = axis_of(attr_int(call->node, "axis", 0), table->rank);
    read_slices((Slices){node_constant(call->node, 0)->quantization, call->out[0],
                         shape_span(table, axis + 1, table->rank),
                         positions_along_axis(call->scratch, table, call->in[1], axis),
                         tensor_count(call->in[1]), table->dims[axis]});
}

typedef struct {
    Kernel base;
    const Kernel *inner;
} Dequantizing;

static void run_inner(const Kernel *base, const OpCall *call) {
    const Kernel *inner = ((const Dequantizing *)base)->inner;
    inner->run(inner, call);
}

static void run_dequantizing(const Kernel *base, const OpCall *call) {
    const Kernel *inner = ((const Dequantizing *)base)->inner;
    const Tensor **in =
        arena_copy(call->scratch, call->in, MAX(call->input_count, OP_PORTS), sizeof *in);
    Tensor floats[OP_PORTS];
    for (size_t i = 0; i < OP_PORTS; i++) {
        if (!input_in(i, base->packed_inputs & ~inner->packed_inputs))
            continue;
        floats[i] = (Tensor){.dtype = in[i]->dtype,
                             in[i]->shape,
                             arena_buffer(call->scratch, tensor_size(in[i]), 1)};
        read_slices((Slices){node_constant(call->node, i)->quantization, &floats[i],
                             tensor_count(in[i]), (const int64_t[]){0}, 1, 1});
        in[i] = &floats[i];
    }
    OpCall plain = *call;
    plain.in = in;
    inner->run(inner, &plain);
}

const Kernel *kernel_reading_codes(Arena *arena, const Node *node, const Kernel *kernel) {
    static const Kernel GATHER = {"portable", INPUT(0), run_gather};
    if (node_is(node, "Gather") && input_in(0, quantized_inputs(node)))
        return &GATHER;
    InputSet factors = quantized_inputs(node) & node->def->factor_inputs & ~kernel->packed_inputs;
    if (!factors)
        return kernel;
    if (node->def == &op_LinearObjective) { // which decodes a slab at a time
        Dequantizing reader = {{kernel->name, factors, run_inner}, kernel};
        return arena_copy(arena, &reader, 1, sizeof reader);
    }
    Dequantizing wrapper = {{arena_format(arena, "%s after dequantising", kernel->name),
                             kernel->packed_inputs | factors, run_dequantizing},
                            kernel};
    return arena_copy(arena, &wrapper, 1, sizeof wrapper);
}
