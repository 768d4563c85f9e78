// Each pass folds one run of neighbouring axes. Only the first reads the tensor; the others merge
// totals, which are far fewer.
#include "ops/reduce/fold.h"

#include <math.h>

#include "base/vectorize.h"
#include "ops/reduce/panel.h"

typedef struct {
    const void *elements;
    void *totals;
} Pass;

enum { LANES = 32 };

// Combines term(x) over each column. A lone column is dealt into lanes, so that it vectorises too.
#define DEFINE_FOLD(name, In, Out, term, combine)                                                  \
    VECTORIZED static void name(const void *context, const Panel *panel) {                         \
        typedef In Element;                                                                        \
        typedef Out Total;                                                                         \
        const Pass *pass = context;                                                                \
        const Element *restrict x = (const Element *)pass->elements + panel->first;                \
        Total *restrict totals = (Total *)pass->totals + panel->result;                            \
        int64_t rows = panel->rows, width = panel->width, stride = panel->stride, i = 1;           \
        if (stride > 1) {                                                                          \
            for (int64_t j = 0; j < width; j++)                                                    \
                totals[j] = term((Total)x[j]);                                                     \
            for (; i < rows; i++)                                                                  \
                for (int64_t j = 0; j < width; j++)                                                \
                    totals[j] = combine(totals[j], term((Total)x[i * stride + j]));                \
            return;                                                                                \
        }                                                                                          \
        Total total = term((Total)x[0]);                                                           \
        if (rows >= LANES) {                                                                       \
            Total lanes[LANES];                                                                    \
            for (int j = 0; j < LANES; j++)                                                        \
                lanes[j] = term((Total)x[j]);                                                      \
            for (i = LANES; i + LANES <= rows; i += LANES)                                         \
                for (int j = 0; j < LANES; j++)                                                    \
                    lanes[j] = combine(lanes[j], term((Total)x[i + j]));                           \
            for (int j = 0; j < LANES / 4; j++)                                                    \
                lanes[j] = combine(combine(lanes[j], lanes[j + 8]),                                \
                                   combine(lanes[j + 16], lanes[j + 24]));                         \
            total = lanes[0];                                                                      \
            for (int j = 1; j < LANES / 4; j++)                                                    \
                total = combine(total, lanes[j]);                                                  \
        }                                                                                          \
        for (; i < rows; i++)                                                                      \
            total = combine(total, term((Total)x[i]));                                             \
        *totals = total;                                                                           \
    }

#define FLOAT_FOLD(name, term, combine)                                                            \
    DEFINE_FOLD(name##_f32, float, double, term, combine)                                          \
    DEFINE_FOLD(name##_f64, double, double, term, combine)

#define ITSELF(x) (x)
#define SQUARE(x) ((x) * (x))
#define MAGNITUDE(x) ((x) >> 63 ? -(x) : (x))
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
#define LARGER(a, b) (((a) > (b)) | isnan(a) ? (a) : (b))
#define SMALLER(a, b) (((a) < (b)) | isnan(a) ? (a) : (b))

FLOAT_FOLD(sum, ITSELF, PLUS)
FLOAT_FOLD(magnitudes, fabs, PLUS)
FLOAT_FOLD(squares, SQUARE, PLUS)
FLOAT_FOLD(product, ITSELF, TIMES)
FLOAT_FOLD(maximum, ITSELF, LARGER)
FLOAT_FOLD(minimum, ITSELF, SMALLER)
DEFINE_FOLD(sum_integers, uint64_t, uint64_t, ITSELF, PLUS)
DEFINE_FOLD(magnitudes_i64, uint64_t, uint64_t, MAGNITUDE, PLUS)
DEFINE_FOLD(squares_integers, uint64_t, uint64_t, SQUARE, PLUS)
DEFINE_FOLD(product_integers, uint64_t, uint64_t, ITSELF, TIMES)
DEFINE_FOLD(maximum_i64, int64_t, int64_t, ITSELF, MAX)
DEFINE_FOLD(maximum_u64, uint64_t, uint64_t, ITSELF, MAX)
DEFINE_FOLD(minimum_i64, int64_t, int64_t, ITSELF, MIN)
DEFINE_FOLD(minimum_u64, uint64_t, uint64_t, ITSELF, MIN)

static const struct {
    PanelBody *f32, *f64, *i64, *u64;
    Fold merge; // folds totals
    double identity;
} folds[] = {
    [FOLD_SUM] = {sum_f32, sum_f64, sum_integers, sum_integers, FOLD_SUM, 0},
    [FOLD_MAGNITUDES] = {magnitudes_f32, magnitudes_f64, magnitudes_i64, sum_integers, FOLD_SUM, 0},
    [FOLD_SQUARES] = {squares_f32, squares_f64, squares_integers, squares_integers, FOLD_SUM, 0},
    [FOLD_PRODUCT] = {product_f32, product_f64, product_integers, product_integers, FOLD_PRODUCT,
                      1},
    [FOLD_MAXIMUM] = {maximum_f32, maximum_f64, maximum_i64, maximum_u64, FOLD_MAXIMUM, -INFINITY},
    [FOLD_MINIMUM] = {minimum_f32, minimum_f64, minimum_i64, minimum_u64, FOLD_MINIMUM, INFINITY},
};

static PanelBody *body_for(Fold fold, DType dtype) {
    if (dtype_in(dtype, FLOATS))
        return dtype == DTYPE_F32 ? folds[fold].f32 : folds[fold].f64;
    return dtype == DTYPE_I64 ? folds[fold].i64 : folds[fold].u64;
}

Tensor scratch_tensor(Arena *arena, DType dtype, Shape shape) {
    void *data = arena_buffer(arena, (size_t)shape_count(&shape), dtype_size(dtype));
    return (Tensor){.dtype = dtype, .shape = shape, .data = data};
}

Tensor tensor_as(Arena *arena, const Tensor *tensor, DType dtype) {
    if (tensor->dtype == dtype)
        return *tensor;
    Tensor copy = scratch_tensor(arena, dtype, tensor->shape);
    convert_elements(dtype, copy.data, tensor->dtype, tensor->data, tensor_count(tensor));
    return copy;
}

Shape shape_folded(const Shape *shape, AxisSet axes, bool keep) {
    Shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (keep || !(axes & AXIS(axis)))
            shape_push(&result, axes & AXIS(axis) ? 1 : shape->dims[axis]);
    return result;
}

static Tensor identities(Arena *arena, DType dtype, Shape shape, Fold fold) {
    // Conversion saturates, so an infinity becomes an integer type's limit.
    double identity = dtype == DTYPE_BOOL ? folds[fold].identity > 0 : folds[fold].identity;
    Tensor reals = scratch_tensor(arena, DTYPE_F64, shape);
    for (int64_t i = 0, count = tensor_count(&reals); i < count; i++)
        ((double *)reals.data)[i] = identity;
    Tensor own = tensor_as(arena, &reals, dtype);
    return tensor_as(arena, &own, total_type(dtype));
}

// The longest run of the axes, with whatever axes of size 1 lie among them. It is [*begin, *end),
// and is empty if nothing is left to fold.
static void longest_run(const Shape *shape, AxisSet axes, int *begin, int *end) {
    *begin = *end = 0;
    for (int first = 0, axis = 0; axis < shape->rank; axis++) {
        if (!(axes & AXIS(axis)) && shape->dims[axis] != 1) {
            first = axis + 1;
        } else if (shape_span(shape, first, axis + 1) > shape_span(shape, *begin, *end)) {
            *begin = first;
            *end = axis + 1;
        }
    }
}

// Long columns are folded in pieces, which feeds the threads and keeps rounding errors small.
static int64_t piece_length(AxisView view) {
    enum { PIECE_ELEMENTS = 1 << 15 };
    return MIN(view.length, PIECE_ELEMENTS / MIN(view.inner, PANEL_WIDTH));
}

Tensor fold_axes(Arena *arena, const Tensor *tensor, AxisSet axes, Fold fold) {
    Shape result = shape_folded(&tensor->shape, axes, true);
    if (tensor_count(tensor) == 0)
        return identities(arena, tensor->dtype, result, fold);
    Tensor from = tensor_to_fold(arena, tensor);
    do {
        Shape shape = from.shape;
        int begin, end;
        longest_run(&shape, axes, &begin, &end);
        AxisView view = {shape_span(&shape, 0, begin), shape_span(&shape, begin, end),
                         shape_span(&shape, end, shape.rank)};
        int64_t rows = piece_length(view), pieces = pieces_of(view.length, rows);
        for (int axis = begin; axis < end; axis++) {
            if (shape.dims[axis] > 1) {
                shape.dims[axis] = pieces;
                pieces = 1;
            }
        }
        Tensor to = scratch_tensor(arena, total_type(from.dtype), shape);
        for_panels(view, rows, body_for(fold, from.dtype), &(Pass){from.data, to.data});
        from = to;
        fold = folds[fold].merge;
    } while (!shape_equal(&from.shape, &result));
    return from;
}
