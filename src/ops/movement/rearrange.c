// Operators that reorder or repeat all the elements of one tensor.
#include <inttypes.h>

#include "ops/gradient.h"
#include "ops/movement/arguments.h"
#include "ops/movement/kv_cache.h"
#include "ops/movement/strided.h"
#include "ops/op.h"

enum { REARRANGING = OP_MOVES | OP_REARRANGES };

static AxisList permutation(const OpCall *call) {
    int rank = call->in[0]->shape.rank;
    AxisList order = axis_list_from_attribute(call->node, "perm", rank);
    if (order.count != rank)
        fail("'perm' lists %d axes, but the input has rank %d", order.count, rank);
    if (attr_ints(call->node, "perm").count == 0)
        for (int axis = 0; axis < rank; axis++)
            order.items[axis] = rank - 1 - axis;
    return order;
}

static void transpose_shape(const OpCall *call) {
    AxisList order = permutation(call);
    Shape shape = {0};
    for (int axis = 0; axis < order.count; axis++)
        shape_push(&shape, call->in[0]->shape.dims[order.items[axis]]);
    call->out[0]->shape = shape;
}

static void transpose_run(const OpCall *call) {
    const Tensor *x = call->in[0];
    AxisList order = permutation(call);
    transpose_elements(dtype_size(x->dtype), call->out[0]->data, x->data, &x->shape, order.items);
}

// Without a permutation the axes are reversed, which undoes itself.
static void transpose_gradient(Backward *b) {
    Ints order = attr_ints(b->node, "perm");
    Shape inverse = shape_from(order.items, order.count);
    for (int axis = 0; axis < inverse.rank; axis++)
        inverse.dims[axis_of(order.items[axis], inverse.rank)] = axis;
    give(b, 0, with_ints(EMIT(b, "Transpose", b->dy), "perm", (Ints){inverse.dims, order.count}));
}

const OpDef op_Transpose = {"Transpose",
                            .traits = REARRANGING,
                            .precision = CLASS_FOLLOW,
                            .shape = transpose_shape,
                            .run = transpose_run,
                            .gradient = transpose_gradient};

static void expand_shape(const OpCall *call) {
    Shape target = sizes_from_input(call->in[1], "shape");
    call->out[0]->shape = shape_broadcast(&call->in[0]->shape, &target);
}

static void expand_run(const OpCall *call) {
    const Tensor *x = call->in[0], *y = call->out[0];
    int64_t strides[MAX_RANK];
    shape_strides_as(&x->shape, &y->shape, strides);
    strided_read(dtype_size(x->dtype), y->data, &y->shape, x->data, strides);
}

static void expand_gradient(Backward *b) {
    give_broadcast(b, 0, b->dy);
}

const OpDef op_Expand = {"Expand",
                         .traits = REARRANGING,
                         .precision = CLASS_FOLLOW,
                         .shape = expand_shape,
                         .shape_inputs = INPUT(1),
                         .run = expand_run,
                         .gradient = expand_gradient};

static void spread_run(const OpCall *call) {
    View from = view_of_strided(call->scratch, call->in[0]);
    View *to = call->strided;
    *to = (View){from.data, from.dtype, call->out[0]->shape};
    for (int axis = 0, skipped = to->shape.rank - from.shape.rank; axis < from.shape.rank; axis++)
        to->strides[skipped + axis] = from.shape.dims[axis] == 1 ? 0 : from.strides[axis];
    call->out[0]->strided = to;
}

const OpDef op_Spread = {AMPC_OP("Spread", "CB", "C"),
                         .traits = OP_MOVES | OP_VIEW | OP_STRIDES,
                         .shape = expand_shape,
                         .shape_inputs = INPUT(1),
                         .run = spread_run,
                         .strided_inputs = INPUT(0)};

// The axes before the last two may stay as the view has them, repeated heads too.
static void turn_run(const OpCall *call) {
    const Tensor *x = call->in[0];
    View *to = call->strided;
    const int64_t *matrix = x->shape.dims + x->shape.rank - 2;
    *to = x->strided ? *x->strided : view_of(x);
    if (to->shape.rank < 2 ||
        memcmp(to->shape.dims + to->shape.rank - 2, matrix, 2 * sizeof *matrix) != 0)
        *to = view_of_strided(heap_arena(call->heap), x);
    int64_t order[MAX_RANK];
    for (int axis = 0, rank = to->shape.rank; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    *to = view_permuted(to, order);
    call->out[0]->strided = to;
}

const OpDef op_Turn = {AMPC_OP("Turn", "C", "C"), .traits = OP_MOVES | OP_VIEW | OP_STRIDES,
                       .shape = transpose_shape, .run = turn_run, .strided_inputs = INPUT(0)};

static void tile_shape(const OpCall *call) {
    const Shape *from = &call->in[0]->shape;
    require_count(call->in[1], "repeats", from->rank);
    Shape shape = sizes_from_input(call->in[1], "repeats");
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = dim_product(shape.dims[axis], from->dims[axis]);
    call->out[0]->shape = shape;
}

static void tile_run(const OpCall *call) {
    const Tensor *x = call->in[0], *y = call->out[0];
    int64_t to[MAX_RANK], from[MAX_RANK];
    shape_strides(&y->shape, to);
    shape_strides(&x->shape, from);
    StridedAxis axes[MAX_STRIDED_AXES];
    int rank = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t dim = x->shape.dims[axis];
        axes[rank++] = (StridedAxis){y->shape.dims[axis] / dim, dim * to[axis], 0};
        axes[rank++] = (StridedAxis){dim, to[axis], from[axis]};
    }
    strided_copy(dtype_size(x->dtype), y->data, x->data, axes, rank);
}

const OpDef op_Tile = {"Tile",
                       .traits = REARRANGING,
                       .precision = CLASS_FOLLOW,
                       .shape = tile_shape,
                       .shape_inputs = INPUT(1),
                       .run = tile_run,
                       .gradient = moved_gradient};

static int64_t block_size(const OpCall *call) {
    require_rank(call->in[0], "input", 4);
    int64_t block = attr_required(call->node, "blocksize", ATTR_INT)->ints[0];
    if (block < 1)
        fail("'blocksize' must be positive, but is %" PRId64, block);
    return block;
}

static void transpose_as(const OpCall *call, Shape shape, const int *order) {
    const Tensor *x = call->in[0];
    transpose_elements(dtype_size(x->dtype), call->out[0]->data, x->data, &shape, order);
}

// Whether the place in the block varies more slowly than the channel, along the depth.
static bool has_blocks_outermost(const Node *node) {
    static const char *const MODES[] = {"DCR", "CRD", NULL};
    return attr_choice(node, "mode", MODES) == 0;
}

static void depth_to_space_shape(const OpCall *call) {
    const int64_t *dims = call->in[0]->shape.dims;
    int64_t block = block_size(call), area = dim_product(block, block);
    if (dims[1] % area != 0)
        fail("%" PRId64 " channels do not divide into blocks of %" PRId64, dims[1], area);
    call->out[0]->shape =
        SHAPE(dims[0], dims[1] / area, dim_product(dims[2], block), dim_product(dims[3], block));
}

static void depth_to_space_run(const OpCall *call) {
    const int64_t *dims = call->in[0]->shape.dims;
    int64_t block = block_size(call), channels = call->out[0]->shape.dims[1];
    if (has_blocks_outermost(call->node))
        transpose_as(call, SHAPE(dims[0], block, block, channels, dims[2], dims[3]),
                     (const int[]){0, 3, 4, 1, 5, 2});
    else
        transpose_as(call, SHAPE(dims[0], channels, block, block, dims[2], dims[3]),
                     (const int[]){0, 1, 4, 2, 5, 3});
}

const OpDef op_DepthToSpace = {"DepthToSpace",
                               .traits = REARRANGING,
                               .precision = CLASS_FOLLOW,
                               .shape = depth_to_space_shape,
                               .run = depth_to_space_run,
                               .gradient = moved_gradient};

static void space_to_depth_shape(const OpCall *call) {
    const int64_t *dims = call->in[0]->shape.dims;
    int64_t block = block_size(call);
    if (dims[2] % block != 0 || dims[3] % block != 0)
        fail("the image of %s does not divide into blocks of side %" PRId64,
             shape_text(&call->in[0]->shape).chars, block);
    call->out[0]->shape = SHAPE(dims[0], dim_product(dims[1], dim_product(block, block)),
                                dims[2] / block, dims[3] / block);
}

static void space_to_depth_run(const OpCall *call) {
    const int64_t *dims = call->in[0]->shape.dims;
    int64_t block = block_size(call);
    transpose_as(call, SHAPE(dims[0], dims[1], dims[2] / block, block, dims[3] / block, block),
                 has_blocks_outermost(call->node) ? (const int[]){0, 3, 5, 1, 2, 4}
                                                  : (const int[]){0, 1, 3, 5, 2, 4});
}

const OpDef op_SpaceToDepth = {"SpaceToDepth",
                               .traits = REARRANGING,
                               .precision = CLASS_FOLLOW,
                               .shape = space_to_depth_shape,
                               .run = space_to_depth_run,
                               .gradient = moved_gradient};

static int time_axis(const Node *node) {
    int64_t time = attr_int(node, "time_axis", 0), batch = attr_int(node, "batch_axis", 1);
    if ((time != 0 && time != 1) || batch != 1 - time)
        fail("'time_axis' and 'batch_axis' must be 0 and 1 in either order, but are %" PRId64
             " and %" PRId64,
             time, batch);
    return (int)time;
}

static void reverse_sequence_shape(const OpCall *call) {
    require_least_rank(call->in[0], "input", 2);
    int64_t batch = call->in[0]->shape.dims[1 - time_axis(call->node)];
    require_shape(call->in[1], "sequence_lens", SHAPE(batch));
    shape_like_input(call);
}

static void reverse_sequence_run(const OpCall *call) {
    const Tensor *x = call->in[0], *y = call->out[0];
    size_t size = dtype_size(x->dtype);
    int time = time_axis(call->node), batch = 1 - time;
    int64_t strides[MAX_RANK];
    shape_strides(&x->shape, strides);
    copy_elements(size, y->data, x->data, tensor_count(x));
    for (int64_t i = 0; i < x->shape.dims[batch]; i++) {
        int64_t length = tensor_int(call->in[1], i), first = i * strides[batch];
        if (length < 0 || length > x->shape.dims[time])
            fail("sequence length %" PRId64 " is out of range for %" PRId64 " steps", length,
                 x->shape.dims[time]);
        StridedAxis axes[] = {{length, strides[time], -strides[time]}, {strides[1], 1, 1}};
        if (length > 1)
            strided_copy(size, element_at(y, first),
                         element_at(x, first + (length - 1) * strides[time]), axes, 2);
    }
}

const OpDef op_ReverseSequence = {"ReverseSequence",           .traits = REARRANGING,
                                  .precision = CLASS_FOLLOW,   .shape = reverse_sequence_shape,
                                  .run = reverse_sequence_run, .gradient = moved_gradient};
