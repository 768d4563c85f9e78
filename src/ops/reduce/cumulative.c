// Running sums and products. The running total of fp32 elements is kept in fp64.
#include <math.h>

#include "base/vectorize.h"
#include "ops/gradient.h"
#include "ops/op.h"
#include "ops/reduce/fold.h"
#include "ops/reduce/panel.h"

typedef struct {
    const void *elements;
    void *results;
    bool is_exclusive, is_reversed;
} Scan;

#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))

// A lone column keeps its total in a register.
#define DEFINE_SCAN(name, In, Out, combine, identity)                                              \
    VECTORIZED static void name(const void *context, const Panel *panel) {                         \
        typedef In Element;                                                                        \
        typedef Out Total;                                                                         \
        const Scan scan = *(const Scan *)context;                                                  \
        const Element *restrict x = scan.elements;                                                 \
        Element *restrict y = scan.results;                                                        \
        int64_t rows = panel->rows, width = panel->width;                                          \
        int64_t step = scan.is_reversed ? -panel->stride : panel->stride;                          \
        int64_t at = panel->first + (scan.is_reversed ? (rows - 1) * panel->stride : 0);           \
        if (width == 1) {                                                                          \
            Total total = identity;                                                                \
            for (int64_t i = 0; i < rows; i++, at += step) {                                       \
                Total next = combine(total, x[at]);                                                \
                y[at] = (Element)(scan.is_exclusive ? total : next);                               \
                total = next;                                                                      \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        Total totals[PANEL_WIDTH];                                                                 \
        for (int64_t j = 0; j < width; j++)                                                        \
            totals[j] = identity;                                                                  \
        for (int64_t i = 0; i < rows; i++, at += step) {                                           \
            for (int64_t j = 0; j < width; j++) {                                                  \
                Total next = combine(totals[j], x[at + j]);                                        \
                y[at + j] = (Element)(scan.is_exclusive ? totals[j] : next);                       \
                totals[j] = next;                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

static int scanned_axis(const OpCall *call) {
    const Tensor *axis = call->in[1];
    if (!axis)
        return axis_of(attr_int(call->node, "axis", 0), call->in[0]->shape.rank);
    if (tensor_count(axis) != 1)
        fail("'axis' must be a scalar, but has shape %s", shape_text(&axis->shape).chars);
    return axis_of(tensor_int(axis, 0), call->in[0]->shape.rank);
}

static void shape_scan(const OpCall *call) {
    scanned_axis(call);
    shape_like_input(call);
}

static void scan(const OpCall *call, PanelBody *f32, PanelBody *f64, PanelBody *integers) {
    const Tensor *out = call->out[0];
    Tensor x = tensor_to_fold(call->scratch, call->in[0]);
    Tensor y = x.dtype == out->dtype ? *out : scratch_tensor(call->scratch, x.dtype, x.shape);
    PanelBody *body = x.dtype == DTYPE_F32 ? f32 : f64;
    AxisView view = view_along(&x.shape, scanned_axis(call));
    for_panels(view, view.length, dtype_in(x.dtype, FLOATS) ? body : integers,
               &(Scan){x.data, y.data, attr_int(call->node, "exclusive", 0),
                       attr_int(call->node, "reverse", 0)});
    if (y.data != out->data)
        convert_elements(out->dtype, out->data, y.dtype, y.data, tensor_count(out));
}

DEFINE_SCAN(sums_f32, float, double, PLUS, 0)
DEFINE_SCAN(sums_f64, double, double, PLUS, 0)
DEFINE_SCAN(sums_integers, uint64_t, uint64_t, PLUS, 0)

static void run_cum_sum(const OpCall *call) {
    scan(call, sums_f32, sums_f64, sums_integers);
}

static void cum_sum_gradient(Backward *b) {
    Value *sums = with_attributes(b, EMIT(b, "CumSum", b->dy, b->x[1]));
    give(b, 0, with_int(sums, "reverse", !attr_int(b->node, "reverse", 0)));
}

const OpDef op_CumSum = {"CumSum",
                         .precision = CLASS_DENY,
                         .is_sum = true,
                         .shape = shape_scan,
                         .shape_inputs = INPUT(1),
                         .run = run_cum_sum,
                         .gradient = cum_sum_gradient};

DEFINE_SCAN(products_f32, float, double, TIMES, 1)
DEFINE_SCAN(products_f64, double, double, TIMES, 1)
DEFINE_SCAN(products_integers, uint64_t, uint64_t, TIMES, 1)

static void run_cum_prod(const OpCall *call) {
    scan(call, products_f32, products_f64, products_integers);
}

const OpDef op_CumProd = {"CumProd", .precision = CLASS_DENY, .shape = shape_scan,
                          .shape_inputs = INPUT(1), .run = run_cum_prod};

// log(e^a + e^b). Equal infinities have no difference.
static inline double log_plus(double a, double b) {
    return a == b ? a + M_LN2 : MAX(a, b) + log1p(exp(-fabs(a - b)));
}

DEFINE_SCAN(log_sums_f32, float, double, log_plus, -INFINITY)
DEFINE_SCAN(log_sums_f64, double, double, log_plus, -INFINITY)

static void run_log_cum_sum_exp(const OpCall *call) {
    scan(call, log_sums_f32, log_sums_f64, NULL);
}

// The share of e^part in e^whole.
static inline double share_of(double part, double whole) {
    return part == -INFINITY ? 0 : exp(part - whole);
}

// dx[i] is the sum of dy[j] * e^(x[i] - y[j]) over j >= i. Going backwards, that sum is kept
// relative to y[i], so that no exponential exceeds 1.
static void log_sums_backwards(const void *context, const Panel *panel) {
    const OpCall *call = context;
    const float *x = call->in[0]->data, *y = call->in[1]->data, *dy = call->in[2]->data;
    float *dx = call->out[0]->data;
    double totals[PANEL_WIDTH];
    for (int64_t i = panel->rows - 1; i >= 0; i--) {
        for (int64_t j = 0, at = panel->first + i * panel->stride; j < panel->width; j++, at++) {
            bool is_last = i == panel->rows - 1;
            totals[j] = dy[at] + (is_last ? 0 : totals[j] * share_of(y[at], y[at + panel->stride]));
            dx[at] = (float)(totals[j] * share_of(x[at], y[at]));
        }
    }
}

static void run_log_cum_sum_exp_grad(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    AxisView view = view_along(shape, axis_of(attr_int(call->node, "axis", 0), shape->rank));
    for_panels(view, view.length, log_sums_backwards, call);
}

static const OpDef op_LogCumSumExpGrad = {AMPC_OP("LogCumSumExpGrad", "AAA", "A"),
                                          .shape = shape_like_input,
                                          .run = run_log_cum_sum_exp_grad};

static void log_cum_sum_exp_gradient(Backward *b) {
    give(b, 0, with_attributes(b, EMIT_OP(b, &op_LogCumSumExpGrad, b->x[0], b->y, b->dy)));
}

const OpDef op_LogCumSumExp = {"LogCumSumExp", .precision = CLASS_DENY, .shape = shape_scan,
                               .run = run_log_cum_sum_exp, .gradient = log_cum_sum_exp_gradient};
