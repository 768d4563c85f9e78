// Where the largest or smallest element lies: a fold finds it, then a search. As in NumPy, NaN
// beats every number.
#include <math.h>

#include "base/vectorize.h"
#include "ops/op.h"
#include "ops/reduce/fold.h"
#include "ops/reduce/panel.h"

typedef struct {
    const void *elements, *extremes;
    int64_t *indices;
    bool wants_last;
} Search;

// Takes the greatest key among a column's matches, which needs no branch. The key is the index,
// or its complement if the first match is wanted.
#define DEFINE_SEARCH(name, In, Out, matches)                                                      \
    VECTORIZED static void name(const void *context, const Panel *panel) {                         \
        typedef In Element;                                                                        \
        typedef Out Total;                                                                         \
        const Search *search = context;                                                            \
        const Element *restrict x = (const Element *)search->elements + panel->first;              \
        const Total *restrict extremes = (const Total *)search->extremes + panel->result;          \
        int64_t *restrict keys = search->indices + panel->result;                                  \
        int64_t rows = panel->rows, width = panel->width, stride = panel->stride;                  \
        int64_t flip = search->wants_last ? 0 : -1, none = -rows;                                  \
        for (int64_t j = 0; j < width; j++)                                                        \
            keys[j] = none;                                                                        \
        if (stride == 1) {                                                                         \
            for (int64_t i = 0; i < rows; i++) {                                                   \
                int64_t key = matches(x[i], *extremes) ? i ^ flip : none;                          \
                *keys = MAX(*keys, key);                                                           \
            }                                                                                      \
        } else {                                                                                   \
            for (int64_t i = 0; i < rows; i++)                                                     \
                for (int64_t j = 0; j < width; j++) {                                              \
                    int64_t key = matches(x[i * stride + j], extremes[j]) ? i ^ flip : none;       \
                    keys[j] = MAX(keys[j], key);                                                   \
                }                                                                                  \
        }                                                                                          \
        for (int64_t j = 0; j < width; j++)                                                        \
            keys[j] ^= flip;                                                                       \
    }

#define EQUAL(x, extreme) ((x) == (extreme))
#define EQUAL_OR_NAN(x, extreme) (((x) == (Element)(extreme)) | isnan(x))

DEFINE_SEARCH(search_f32, float, double, EQUAL_OR_NAN)
DEFINE_SEARCH(search_f64, double, double, EQUAL_OR_NAN)
DEFINE_SEARCH(search_integers, uint64_t, uint64_t, EQUAL)

// Gives one index for each column along the axis.
static void locate(const OpCall *call, int axis, Fold fold, bool wants_last, int64_t *indices) {
    Tensor x = tensor_to_fold(call->scratch, call->in[0]);
    Tensor extremes = fold_axes(call->scratch, &x, AXIS(axis), fold);
    PanelBody *body = x.dtype == DTYPE_F32 ? search_f32 : search_f64;
    AxisView view = view_along(&x.shape, axis);
    for_panels(view, view.length, dtype_in(x.dtype, FLOATS) ? body : search_integers,
               &(Search){x.data, extremes.data, indices, wants_last});
}

static int axis_attribute(const OpCall *call, int64_t fallback) {
    return axis_of(attr_int(call->node, "axis", fallback), call->in[0]->shape.rank);
}

static void shape_arg(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    int axis = axis_attribute(call, 0);
    call->out[0]->shape = shape_folded(shape, AXIS(axis), attr_int(call->node, "keepdims", 1));
    if (shape->dims[axis] == 0 && tensor_count(call->out[0]) > 0)
        fail("axis %d of shape %s has no element to choose", axis, shape_text(shape).chars);
}

static void run_arg(const OpCall *call, Fold fold) {
    locate(call, axis_attribute(call, 0), fold, attr_int(call->node, "select_last_index", 0),
           call->out[0]->data);
}

static void run_arg_max(const OpCall *call) {
    run_arg(call, FOLD_MAXIMUM);
}

const OpDef op_ArgMax = {"ArgMax", .precision = CLASS_DENY, .exact_inputs = INPUT(0),
                         .shape = shape_arg, .run = run_arg_max};

static void run_arg_min(const OpCall *call) {
    run_arg(call, FOLD_MINIMUM);
}

const OpDef op_ArgMin = {"ArgMin", .precision = CLASS_DENY, .exact_inputs = INPUT(0),
                         .shape = shape_arg, .run = run_arg_min};

static void shape_hardmax(const OpCall *call) {
    axis_attribute(call, -1);
    shape_like_input(call);
}

static void run_hardmax(const OpCall *call) {
    const Tensor *out = call->out[0];
    int axis = axis_attribute(call, -1);
    AxisView view = view_along(&out->shape, axis);
    int64_t *indices =
        arena_buffer(call->scratch, (size_t)(view.outer * view.inner), sizeof *indices);
    locate(call, axis, FOLD_MAXIMUM, false, indices);
    memset(out->data, 0, tensor_size(out));
    for (int64_t outer = 0; outer < view.outer; outer++) {
        for (int64_t column = 0; column < view.inner; column++) {
            int64_t at = (outer * view.length + *indices++) * view.inner + column;
            if (out->dtype == DTYPE_F32)
                ((float *)out->data)[at] = 1;
            else
                ((double *)out->data)[at] = 1;
        }
    }
}

const OpDef op_Hardmax = {"Hardmax",
                          .precision = CLASS_DENY,
                          .is_step = true,
                          .exact_inputs = INPUT(0),
                          .shape = shape_hardmax,
                          .run = run_hardmax,
                          .types = FLOATS,
                          .fixed_inputs = ALL_INPUTS};
