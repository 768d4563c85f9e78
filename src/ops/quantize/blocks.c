// DequantizeBlocks, which quantize.h describes.
#include <inttypes.h>

#include "base/parallel.h"
#include "ops/quantize/quantize.h"

Quantization blocks_layout(const OpCall *call) {
    const Shape *x = &call->in[0]->shape, *scale = &call->in[1]->shape;
    int along = axis_of(attr_int(call->node, "axis", 1), x->rank);
    int64_t block = attr_int(call->node, "block_size", 0), length = MAX(x->dims[along], 1);
    block = block > 0 ? MIN(block, length) : length;
    Shape full = *x;
    full.dims[along] = (x->dims[along] + block - 1) / block;
    bool fits = scale->rank == x->rank && scale->dims[along] == full.dims[along];
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = scale->dims[axis] == full.dims[axis] || scale->dims[axis] == 1;
    if (!fits)
        fail("expected scales of shape %s for blocks of %" PRId64 " along axis %d, but got %s",
             shape_text(&full).chars, block, along, shape_text(scale).chars);
    if (call->in[2] && !shape_equal(scale, &call->in[2]->shape))
        fail("the scales have shape %s, but the zero points %s", shape_text(scale).chars,
             shape_text(&call->in[2]->shape).chars);
    int64_t strides[MAX_RANK], parameter_strides[MAX_RANK];
    shape_strides(x, strides);
    shape_strides_as(scale, &full, parameter_strides);
    Quantization layout = {.common_zero = (int)attr_int(call->node, "zero_point", 0),
                           .rank = x->rank};
    for (int axis = 0; axis < x->rank; axis++)
        layout.axes[axis] = (QuantizedAxis){x->dims[axis], strides[axis], axis == along ? block : 1,
                                            parameter_strides[axis]};
    return layout;
}

static void shape_blocks(const OpCall *call) {
    blocks_layout(call);
    shape_like_input(call);
}

static const Literal *as_literal(Arena *arena, const Tensor *tensor) {
    if (!tensor)
        return NULL;
    int64_t count = tensor_count(tensor);
    if (dtype_is_sub_byte(tensor->dtype))
        return literal_new(arena, tensor->dtype, 1, &count, tensor->data);
    Literal *literal = literal_without_data(arena, tensor->dtype, 1, &count);
    literal->bytes = (Bytes){tensor->data, tensor_size(tensor)};
    return literal;
}

typedef struct {
    Quantization from;
    const Tensor *to;
} Reading;

static void read_range(void *context, int64_t begin, int64_t end) {
    const Reading *job = context;
    quantized_read(&job->from, begin, end - begin, job->to->dtype, element_at(job->to, begin));
}

static void run_blocks(const OpCall *call) {
    Reading job = {blocks_layout(call), call->out[0]};
    job.from.codes = as_literal(call->scratch, call->in[0]);
    job.from.scale = as_literal(call->scratch, call->in[1]);
    job.from.zero = as_literal(call->scratch, call->in[2]);
    parallel_for(tensor_count(job.to), grain_for(1), read_range, &job);
}

static const Schema SCHEMA = {
    "ampc", "DequantizeBlocks",
    1,      "ABc",
    "B",    {{"T1", {CODE_TYPES}}, {"T2", {MIXED_FLOATS}}, {"T3", {CODE_TYPES | MIXED_FLOATS}}}};

const OpDef op_DequantizeBlocks = {
    "DequantizeBlocks", &SCHEMA,           .traits = OP_TAKES_HALF,   .shape = shape_blocks,
    .run = run_blocks,  .types = HOLDABLE, .fixed_inputs = ALL_INPUTS};
