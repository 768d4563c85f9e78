// The gradient of RNN, GRU and LSTM. Only the products with R go back step by step. They leave the
// gradients of all gates, from which those of X, W and R are one product each.
#include "base/budget.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/gradient.h"
#include "ops/temporal/recurrent_layer.h"

// After the operator's own inputs. Each output is the gradient of the input with its number.
enum { IN_TAPE = IN_COUNT, IN_OUTPUT_GRADIENTS };

// One direction.
typedef struct {
    const Layer *layer;
    int64_t number;
    Matrix tape, gates; // a row for each row of X; `gates` has their gradients
    const float *r;
} Sweep;

static float *part_at(Matrix matrix, int64_t row, int64_t column) {
    return (float *)matrix_from(matrix, row, column).data;
}

// ---- Going back through time

void step_back_recurrence(const BackStep *back, float *to, const float *gradient, int64_t first,
                          int64_t count) {
    int64_t size = back->step.size;
    matrix_multiply(back->multiplier,
                    &(Product){DTYPE_F32, back->step.rows, size, count * size,
                               matrix_by_rows(gradient, back->gates_stride),
                               matrix_from(back->r, first * size, 0), to, size, true});
}

VECTORIZED static void add_row(float *restrict to, const float *from, int64_t size) {
    for (int64_t i = 0; i < size; i++)
        to[i] += from[i];
}

// A sample's gradient of a final state enters at its last step, and that of the initial state
// leaves after its first. Before and after, the sample's rows are zeros.
static void enter_sample(const Sweep *sweep, const BackStep *back, int64_t sample, int64_t row) {
    const Layer *layer = sweep->layer;
    float *states[] = {back->hidden, back->memory};
    for (size_t k = 0; k < COUNT_OF(states); k++) {
        const Tensor *given = layer->call->in[IN_OUTPUT_GRADIENTS + OUT_HIDDEN + k];
        set_row(states[k] + row * layer->size,
                given ? state_row(layer, sweep->number, given, sample, 0, 1) : NULL, layer->size);
    }
}

static void leave_sample(const Sweep *sweep, const BackStep *back, int64_t sample, int64_t row) {
    const Layer *layer = sweep->layer;
    float *states[] = {back->hidden, back->memory};
    for (size_t k = 0; k < COUNT_OF(states); k++) {
        const Tensor *wanted = layer->call->out[IN_HIDDEN + k];
        float *state = states[k] + row * layer->size;
        if (wanted)
            set_row(state_row(layer, sweep->number, wanted, sample, 0, 1), state, layer->size);
        set_row(state, NULL, layer->size);
    }
}

static void step_back(const Sweep *sweep, BackStep *back, int64_t begin, int64_t time) {
    const Layer *layer = sweep->layer;
    const Tensor *dy = layer->call->in[IN_OUTPUT_GRADIENTS + OUT_Y];
    bool is_reversed = layer->direction == REVERSE || sweep->number == 1;
    for (int64_t row = 0; row < back->step.rows; row++) {
        int64_t sample = begin + row, length = length_of(layer, sample);
        if (time < length && time == (is_reversed ? 0 : length - 1))
            enter_sample(sweep, back, sample, row);
        if (time < length && dy)
            add_row(back->hidden + row * layer->size,
                    state_row(layer, sweep->number, dy, sample, time, layer->steps), layer->size);
    }
    back->step.gates = part_at(sweep->tape, row_at(layer, begin, time), 0);
    back->gates = part_at(sweep->gates, row_at(layer, begin, time), 0);
    layer->cell->step_back(back);
    for (int64_t row = 0; row < back->step.rows; row++) {
        int64_t sample = begin + row, length = length_of(layer, sample);
        if (time >= length)
            set_row(back->gates + row * back->gates_stride, NULL, sweep->gates.row_stride);
        else if (time == (is_reversed ? length - 1 : 0))
            leave_sample(sweep, back, sample, row);
    }
}

static void sweep_back(const void *sweeps, int64_t number, int64_t begin, int64_t end) {
    const Sweep *sweep = (const Sweep *)sweeps + number;
    const Layer *layer = sweep->layer;
    Arena *arena = scratch_arena();
    int64_t rows = end - begin, size = layer->size;
    BackStep back = {blank_step(layer, number),
                     layer->call->multiplier,
                     matrix_by_rows(sweep->r, size),
                     floats_zeroed(arena, rows * size),
                     floats_zeroed(arena, rows * size),
                     .gates_stride = row_at(layer, 1, 0) * sweep->gates.row_stride,
                     .spare = floats_new(arena, rows * size)};
    back.step.rows = rows;
    back.step.gates_stride = row_at(layer, 1, 0) * sweep->tape.row_stride;
    back.step.opened = floats_new(arena, rows * layer->width);
    back.step.next_memory = floats_new(arena, size);
    back.step.aside = floats_new(arena, size);
    for (int64_t sample = begin; sample < end; sample++) // an empty one has zeros
        leave_sample(sweep, &back, sample, sample - begin);
    for (int64_t done = layer->steps; done-- > 0;) {
        budget_check();
        step_back(sweep, &back, begin, time_after(layer, number, done));
    }
    arena_free(arena);
}

// ---- All steps at once

static float *wanted_part(const Sweep *sweep, size_t input) {
    const Tensor *tensor = sweep->layer->call->out[input];
    return tensor ? (float *)tensor->data +
                        sweep->number * tensor_count(tensor) / sweep->layer->directions
                  : NULL;
}

// Where the gradient of the last gate's product with R lies among the gates'.
static int64_t last_product_at(const Sweep *sweep) {
    const Layer *layer = sweep->layer;
    bool is_scaled = layer->cell->resets && blank_step(layer, sweep->number).is_variant;
    return is_scaled ? layer->width : layer->width - layer->size;
}

// to[count, columns] = the gradients from column `first` on, transposed, times `factor`
static void sum_over_steps(const Sweep *sweep, float *to, int64_t first, int64_t count,
                           Matrix factor, int64_t columns) {
    const Layer *layer = sweep->layer;
    matrix_multiply(layer->call->multiplier,
                    &(Product){DTYPE_F32, count, columns, layer->steps * layer->batch,
                               matrix_transposed(matrix_from(sweep->gates, 0, first)), factor, to,
                               columns});
}

static void give_matrices(const Sweep *sweep) {
    const Layer *layer = sweep->layer;
    const OpCall *call = layer->call;
    int64_t width = layer->width, size = layer->size, inputs = layer->inputs;
    if (call->out[IN_X])
        matrix_multiply(
            call->multiplier,
            &(Product){DTYPE_F32, layer->steps * layer->batch, inputs, width, sweep->gates,
                       matrix_by_rows(direction_part(layer, IN_W, sweep->number), inputs),
                       call->out[IN_X]->data, inputs, sweep->number > 0});
    if (call->out[IN_W])
        sum_over_steps(sweep, wanted_part(sweep, IN_W), 0, width,
                       matrix_by_rows(call->in[IN_X]->data, inputs), inputs);
    if (!call->out[IN_R])
        return;
    float *of_r = wanted_part(sweep, IN_R);
    int64_t plain = layer->cell->resets ? width - size : width, last = last_product_at(sweep);
    sum_over_steps(sweep, of_r, 0, plain, matrix_from(sweep->tape, 0, width), size);
    if (plain < width) // unless its product is scaled, its state is
        sum_over_steps(sweep, of_r + plain * size, last, size,
                       matrix_from(sweep->tape, 0, last == plain ? width + size : width), size);
}

static void give_vectors(const Sweep *sweep) {
    const Layer *layer = sweep->layer;
    float *of_bias = wanted_part(sweep, IN_BIAS), *of_peepholes = wanted_part(sweep, IN_PEEPHOLES);
    if (!of_bias && !of_peepholes)
        return;
    int64_t width = layer->width, size = layer->size, all = sweep->gates.row_stride;
    Tensor totals = floats_tensor(layer->call->scratch, SHAPE(all));
    sum_to(layer->call->scratch, &totals,
           &(Tensor){.dtype = DTYPE_F32,
                     SHAPE(layer->steps * layer->batch, all),
                     part_at(sweep->gates, 0, 0)});
    const float *sums = totals.data;
    if (of_bias) {
        set_row(of_bias, sums, width);
        set_row(of_bias + width, sums, width - size);
        set_row(of_bias + 2 * width - size, sums + last_product_at(sweep), size);
    }
    if (of_peepholes)
        set_row(of_peepholes, sums + width, all - width);
}

static void run_gradients(const OpCall *call) {
    Layer layer = recurrent_layer(call, cell_named(attr_string(call->node, "form", "")));
    int64_t rows = layer.steps * layer.batch;
    Sweep sweeps[2];
    for (int64_t number = 0; number < layer.directions; number++) {
        Sweep *sweep = &sweeps[number];
        *sweep = (Sweep){&layer, number,
                         matrix_by_rows(direction_part(&layer, IN_TAPE, number),
                                        tape_width(layer.cell, layer.size)),
                         .r = direction_part(&layer, IN_R, number)};
        int64_t width = last_product_at(sweep) + (call->in[IN_PEEPHOLES] ? 4 : 1) * layer.size;
        sweep->gates = matrix_by_rows(floats_tensor(call->scratch, SHAPE(rows, width)).data, width);
    }
    for_each_sweep(&layer, sweep_back, sweeps);
    for (int64_t number = 0; number < layer.directions; number++) {
        give_matrices(&sweeps[number]);
        give_vectors(&sweeps[number]);
    }
}

static void shape_gradients(const OpCall *call) {
    for (size_t i = 0; i < IN_COUNT; i++)
        if (call->out[i])
            call->out[i]->shape = call->in[i]->shape;
}

static const OpDef op_RecurrentGrad = {AMPC_OP("RecurrentGrad", "AAAacaaaAaaa", "aaaaaaaa"),
                                       .traits = OP_MULTIPLIES, .shape = shape_gradients,
                                       .run = run_gradients};

void recurrent_gradient(Backward *b) {
    Node *node = b->node;
    Value *inputs[OP_PORTS] = {0};
    memcpy(inputs, b->x, IN_COUNT * sizeof *inputs);
    inputs[IN_OUTPUT_GRADIENTS] = b->dy;
    for (size_t k = 1; k < node->output_count; k++)
        if (b->output_gradients[k])
            inputs[IN_OUTPUT_GRADIENTS + k] = take_gradient(b, k);
    attr_set_string(node, "form", node->op_type);
    redefine_node(node, &op_TapedRecurrent);
    inputs[IN_TAPE] = add_output(node, OUT_TAPE, DTYPE_F32);
    Node *grad = emit_like(b, &op_RecurrentGrad, inputs, OP_PORTS);
    for (size_t i = 0; i < IN_COUNT; i++)
        if (wants(b, i))
            give(b, i, add_output(grad, i, DTYPE_F32));
}
