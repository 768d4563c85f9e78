#include "runtime/cpu/recurrent.h"

#include "base/parallel.h"
#include "ops/constant.h"
#include "ops/temporal/recurrent.h"
#include "runtime/cpu/blocked.h"

// Each gate starts a panel, since a GRU multiplies by some of its gates alone.
typedef struct {
    GateWeights base;
    const StripKernel *kernel;
    const Packed *panels; // of [gates, size, depth]
} PackedGates;

typedef struct {
    Kernel base;
    PackedGates w, r;
} RecurrentKernel;

static Matrix gate_at(const PackedGates *gates, int64_t number) {
    const Packed *panels = gates->panels;
    return matrix_from((Matrix){panels->data, panels->layout.strides[0], 1, panels->dtype}, number,
                       0);
}

typedef struct {
    const StripKernel *kernel;
    const Product *product;
    Matrix panels; // one in each row
    bool goes_back;
} Sweep;

static void sweep_panels(void *context, int64_t begin, int64_t end) {
    const Sweep *sweep = context;
    const Product *product = sweep->product;
    Strip strip = {product->rows,
                   product->depth,
                   product->a.data,
                   product->a.row_stride,
                   .panel_type = sweep->panels.dtype,
                   .c_stride = product->c_stride,
                   .accumulate = product->accumulate,
                   .is_cached = true};
    for (int64_t i = begin; i < end; i++) {
        int64_t panel = sweep->goes_back ? begin + end - 1 - i : i;
        strip.panel = matrix_from(sweep->panels, panel, 0).data;
        strip.c = (float *)product->c + panel * sweep->kernel->panel_width;
        sweep->kernel->multiply(&strip);
    }
}

// A thread has the same panels in each time step, and starts with those that it read last, since
// its cache may not hold them all.
static void multiply_few_rows(const PackedGates *gates, int64_t first, const Product *product,
                              int64_t turn) {
    enum { ROWS_PER_LOAD = 2 }; // fewer take as long
    int64_t width = gates->kernel->panel_width;
    Sweep sweep = {gates->kernel, product, gate_at(gates, first), turn % 2};
    sweep.panels.row_stride = product->depth * width;
    parallel_for(product->columns / width,
                 grain_for(product_work(MAX(product->rows, ROWS_PER_LOAD), width, product->depth)),
                 sweep_panels, &sweep);
}

static void multiply_gates(const GateWeights *base, int64_t first, const Product *product,
                           int64_t turn) {
    enum { FEW_ROWS = 16 };
    const PackedGates *gates = (const PackedGates *)base;
    int64_t size = gates->panels->layout.shape.dims[1];
    bool fills_panels = size % gates->kernel->panel_width == 0;
    if (fills_panels && product->rows <= FEW_ROWS) {
        multiply_few_rows(gates, first, product, turn);
        return;
    }
    BlockedProduct blocked = {gates->kernel, *product, .b_is_packed = true};
    blocked.product.columns = fills_panels ? product->columns : size;
    for (int64_t column = 0; column < product->columns; column += blocked.product.columns) {
        blocked.product.b = gate_at(gates, first + column / size);
        blocked.product.c = (float *)product->c + column;
        blocked_multiply(&blocked);
    }
}

static PackedGates pack_gates(const KernelRequest *request, size_t input) {
    const StripKernel *kernel = best_strip_kernel();
    const Literal *literal = constant_of(node_input(request->node, input));
    int64_t gates = cell_of(request->node)->gate_count, width = kernel->panel_width;
    Shape shape = SHAPE(literal->dims[0] * gates, literal->dims[1] / gates, literal->dims[2]);
    int64_t panel_size = shape.dims[2] * width,
            gate_size = panels_in(kernel, shape.dims[1]) * panel_size;
    Layout layout = {shape,  shape.dims[0] * gate_size, {gate_size, panel_size, width}, 1, {1},
                     {width}};
    WeightSource source = {literal, view_dense(NULL, literal->dtype, shape), "gates"};
    return (PackedGates){
        {multiply_gates}, kernel, weights_pack(request->weights, &source, literal->dtype, &layout)};
}

static void run_kernel(const Kernel *base, const OpCall *call) {
    const RecurrentKernel *kernel = (const RecurrentKernel *)base;
    run_recurrent_with(call, &kernel->w.base, &kernel->r.base);
}

const Kernel *recurrent_kernel(const KernelRequest *request) {
    RecurrentKernel *kernel = NEW(request->arena, RecurrentKernel);
    *kernel = (RecurrentKernel){
        {best_strip_kernel()->name, INPUT(RECURRENT_W) | INPUT(RECURRENT_R), run_kernel},
        pack_gates(request, RECURRENT_W),
        pack_gates(request, RECURRENT_R)};
    return &kernel->base;
}
