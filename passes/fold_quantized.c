// Dequantising a large constant only describes it (ir/quantized.h), and so does transposing or
// cropping the result. To every later pass it is then a float weight like any other, and the
// runtime alone decides who reads its codes.
#include "passes/fold_quantized.h"

#include "ops/constant.h"
#include "ops/quantize/quantize.h"
#include "passes/passes.h"

// A scale or a zero point with no conversion pending, whose bytes outlast the folding.
static const Literal *lasting_parameter(const OpCall *call, size_t i) {
    const Literal *literal = node_constant(call->node, i);
    bool is_exact =
        !literal || (!literal->sparse_values && !literal->quantization &&
                     (literal->held_as == literal->dtype || !dtype_in(literal->dtype, HALVES)));
    if (!literal || (is_exact && !call->in[i]->buffer))
        return literal;
    return literal_new(call->node->graph->model->arena, literal->dtype, literal->rank,
                       literal->dims, literal_elements(call->scratch, literal));
}

static const Literal *dequantized(const OpCall *call, const Literal *codes, Quantization layout) {
    DType dtype = call->out[0]->dtype;
    if (codes->count < LARGE_CONSTANT || !dtype_in(codes->dtype, CODE_TYPES) ||
        !dtype_in(dtype, MIXED_FLOATS))
        return NULL;
    layout.codes = codes;
    layout.scale = lasting_parameter(call, 1);
    layout.zero = lasting_parameter(call, 2);
    layout.rounded_to = dtype == DTYPE_F32 ? DTYPE_UNKNOWN : dtype;
    return quantized_new(call->node->graph->model->arena, dtype, &layout);
}

static const Literal *transposed(const OpCall *call, const Literal *literal) {
    Ints perm = attr_ints(call->node, "perm");
    int64_t order[MAX_RANK];
    for (int axis = 0, rank = (int)literal->rank; axis < rank; axis++)
        order[axis] = perm.count ? axis_of(perm.items[axis], rank) : rank - 1 - axis;
    return quantized_transposed(call->node->graph->model->arena, literal, order);
}

// A Slice that only drops what comes last, such as the padding of a last block.
static const Literal *cropped(const OpCall *call, const Literal *literal) {
    enum { STARTS = 1, STEPS = 4 };
    bool crops = !call->in[STEPS] && tensor_count(call->out[0]) > 0;
    for (int64_t i = 0; crops && i < tensor_count(call->in[STARTS]); i++)
        crops = tensor_int(call->in[STARTS], i) == 0;
    Arena *arena = call->node->graph->model->arena;
    return crops ? quantized_cropped(arena, literal, call->out[0]->shape.dims) : NULL;
}

// Where the codes fill the bytes in order, those are a uint4 or uint2 tensor already.
static const Literal *unpacked(const OpCall *call, const Literal *bytes) {
    const Shape *shape = &call->out[0]->shape;
    int64_t bits = attr_int(call->node, "bits", 0);
    if (bytes->held_as != DTYPE_U8 || (bits != 2 && bits != 4 && bits != 8) ||
        axis_of(attr_int(call->node, "axis", -1), shape->rank) != shape->rank - 1 ||
        shape_count(shape) != bytes->count * (8 / bits))
        return NULL;
    Literal *codes = literal_without_data(call->node->graph->model->arena, DTYPE_U8,
                                          (size_t)shape->rank, shape->dims);
    codes->held_as = bits == 2 ? DTYPE_U2 : bits == 4 ? DTYPE_U4 : DTYPE_U8;
    codes->bytes = bytes->bytes;
    codes->file = bytes->file;
    return codes;
}

const Literal *fold_to_codes(const OpCall *call) {
    const Literal *literal = node_constant(call->node, 0);
    if (!literal || literal->sparse_values)
        return NULL;
    if (node_is(call->node, "DequantizeLinear"))
        return dequantized(call, literal, linear_layout(call));
    if (call->node->def == &op_DequantizeBlocks)
        return dequantized(call, literal, blocks_layout(call));
    if (node_is(call->node, "Slice") && literal->quantization)
        return cropped(call, literal);
    if (node_is(call->node, "Unpack"))
        return unpacked(call, literal);
    return node_is(call->node, "Transpose") && literal->quantization ? transposed(call, literal)
                                                                     : NULL;
}

void pass_skip_code_rounding(Model *model) {
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++) {
            Value *value = graph->initializers.items[i];
            const Quantization *quantization = value->initializer->quantization;
            if (quantization && quantization->rounded_to)
                value->initializer =
                    quantized_rounded_to(model->arena, value->initializer, DTYPE_UNKNOWN);
        }
}
