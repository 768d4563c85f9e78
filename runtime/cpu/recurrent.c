#include "runtime/cpu/recurrent.h"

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

static void multiply_gates(const GateWeights *base, int64_t first, const Product *product) {
    const PackedGates *gates = (const PackedGates *)base;
    const Layout *layout = &gates->panels->layout;
    Matrix by_gate = {gates->panels->data, layout->strides[0], 1, gates->panels->dtype};
    int64_t size = layout->shape.dims[1];
    BlockedProduct blocked = {gates->kernel, *product, .b_is_packed = true};
    blocked.product.columns = size % gates->kernel->panel_width == 0 ? product->columns : size;
    for (int64_t column = 0; column < product->columns; column += blocked.product.columns) {
        blocked.product.b = matrix_from(by_gate, first + column / size, 0);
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
