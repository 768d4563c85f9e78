// Operators that change or report a shape, and touch no element.
#include "ops/gradient.h"
#include "ops/movement/arguments.h"
#include "ops/movement/sizes.h"
#include "ops/op.h"

enum { VIEW_TRAITS = OP_MOVES | OP_VIEW | OP_REARRANGES };

const OpDef op_Identity = {"Identity", .traits = VIEW_TRAITS, .precision = CLASS_FOLLOW,
                           .shape = shape_like_input, .gradient = identity_gradient};

static void reshape_shape(const OpCall *call) {
    const Shape *from = &call->in[0]->shape;
    const Shape asked = tensor_as_shape(call->in[1]);
    bool zero_copies = !attr_int(call->node, "allowzero", 0);
    Shape shape = asked;
    int inferred = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (asked.dims[axis] == -1 && inferred < 0) {
            inferred = axis;
            shape.dims[axis] = 1;
        } else if (asked.dims[axis] < 0) {
            fail("shape %s may have one -1 and no other negative size", shape_text(&asked).chars);
        } else if (asked.dims[axis] == 0 && zero_copies) {
            if (axis >= from->rank)
                fail("shape %s copies dimension %d, which %s lacks", shape_text(&asked).chars, axis,
                     shape_text(from).chars);
            shape.dims[axis] = from->dims[axis];
        }
    }
    int64_t count = shape_count(from), known = dims_count(shape.dims, (size_t)shape.rank);
    if (inferred < 0 ? known != count : known == 0 || count % known != 0)
        fail("cannot reshape %s to %s", shape_text(from).chars, shape_text(&asked).chars);
    if (inferred >= 0)
        shape.dims[inferred] = count / known;
    call->out[0]->shape = shape;
}

const OpDef op_Reshape = {"Reshape",
                          .traits = VIEW_TRAITS,
                          .precision = CLASS_FOLLOW,
                          .shape = reshape_shape,
                          .shape_inputs = INPUT(1),
                          .gradient = reshape_gradient};

static void flatten_shape(const OpCall *call) {
    const Shape *from = &call->in[0]->shape;
    int64_t given = attr_int(call->node, "axis", 1);
    int axis = given == from->rank ? from->rank : axis_of(given, from->rank);
    call->out[0]->shape = SHAPE(shape_span(from, 0, axis), shape_span(from, axis, from->rank));
}

const OpDef op_Flatten = {"Flatten", .traits = VIEW_TRAITS, .precision = CLASS_FOLLOW,
                          .shape = flatten_shape, .gradient = reshape_gradient};

static void squeeze_shape(const OpCall *call) {
    const Shape *from = &call->in[0]->shape;
    const Tensor *listed = if_not_empty(call->in[1]);
    AxisList axes = axis_list_from_input(listed, from->rank);
    Shape shape = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        bool is_listed = axis_list_has(&axes, axis);
        if (listed && is_listed && from->dims[axis] != 1)
            fail("cannot squeeze axis %d of %s, whose size is not 1", axis, shape_text(from).chars);
        if (!is_listed || from->dims[axis] != 1)
            shape_push(&shape, from->dims[axis]);
    }
    call->out[0]->shape = shape;
}

const OpDef op_Squeeze = {"Squeeze",
                          .traits = VIEW_TRAITS,
                          .precision = CLASS_FOLLOW,
                          .shape = squeeze_shape,
                          .shape_inputs = INPUT(1),
                          .gradient = reshape_gradient};

static void unsqueeze_shape(const OpCall *call) {
    const Shape *from = &call->in[0]->shape;
    Shape shape = *from;
    for (int64_t i = 0; i < tensor_count(call->in[1]); i++)
        shape_push(&shape, 1);
    AxisList axes = axis_list_from_input(call->in[1], shape.rank);
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis_list_has(&axes, axis) ? 1 : from->dims[next++];
    call->out[0]->shape = shape;
}

const OpDef op_Unsqueeze = {"Unsqueeze",
                            .traits = VIEW_TRAITS,
                            .precision = CLASS_FOLLOW,
                            .shape = unsqueeze_shape,
                            .shape_inputs = INPUT(1),
                            .gradient = reshape_gradient};

// As in a Python slice, a bound beyond either end means that end.
static int64_t axis_bound(int64_t bound, int rank) {
    return bound < 0 ? MAX(bound + rank, 0) : MIN(bound, rank);
}

static Shape reported_dims(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    int64_t start = axis_bound(attr_int(call->node, "start", 0), shape->rank);
    int64_t end = axis_bound(attr_int(call->node, "end", shape->rank), shape->rank);
    return shape_from(shape->dims + start, (size_t)MAX(end - start, 0));
}

static void shape_shape(const OpCall *call) {
    call->out[0]->shape = SHAPE(reported_dims(call).rank);
}

static void shape_run(const OpCall *call) {
    Shape reported = reported_dims(call);
    memcpy(call->out[0]->data, reported.dims, tensor_size(call->out[0]));
}

const OpDef op_Shape = {"Shape", .traits = OP_SHAPE_ONLY, .precision = CLASS_FOLLOW,
                        .shape = shape_shape, .run = shape_run};

static void sizes_shape(const OpCall *call) {
    int64_t count = (int64_t)attr_ints(call->node, "terms").count / SIZE_FIELDS;
    call->out[0]->shape = attr_int(call->node, "is_scalar", 0) ? (Shape){0} : SHAPE(count);
}

static void sizes_run(const OpCall *call) {
    const int64_t *term = attr_ints(call->node, "terms").items;
    for (int64_t i = 0; i < tensor_count(call->out[0]); i++, term += SIZE_FIELDS) {
        const Shape *shape = term[SIZE_INPUT] < 0 ? NULL : &call->in[term[SIZE_INPUT]]->shape;
        int64_t size = shape ? shape->dims[axis_of(term[SIZE_AXIS], shape->rank)] : 1;
        ((int64_t *)call->out[0]->data)[i] =
            (int64_t)((uint64_t)size * (uint64_t)term[SIZE_TIMES]) / term[SIZE_OVER];
    }
}

const OpDef op_Sizes = {
    "Sizes",
    &(const Schema){"ampc", "Sizes", 1, "a~", "B", {{"V", {HOLDABLE}}, {"I", {ONLY(DTYPE_I64)}}}},
    .traits = OP_SHAPE_ONLY, .shape = sizes_shape, .run = sizes_run};

static void size_shape(const OpCall *call) {
    call->out[0]->shape = (Shape){0};
}

static void size_run(const OpCall *call) {
    *(int64_t *)call->out[0]->data = tensor_count(call->in[0]);
}

const OpDef op_Size = {"Size", .traits = OP_SHAPE_ONLY, .precision = CLASS_FOLLOW,
                       .shape = size_shape, .run = size_run};
