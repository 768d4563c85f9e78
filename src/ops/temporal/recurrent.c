#include "ops/temporal/recurrent.h"

#include <math.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"
#include "ops/temporal/recurrent_layer.h"

// One direction of a layer.
typedef struct {
    const Layer *layer;
    int64_t number;
    float *gates;        // a row for each row of X
    int64_t gates_width; // more than the layer's if they lie on the tape
    const float *w_bias;
    Step step; // all but the samples' part
} Sweep;

Layer recurrent_layer(const OpCall *call, const Cell *cell) {
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    expect_rank("X", call->in[IN_X], 3);
    expect_rank("R", call->in[IN_R], 3);
    const int64_t *x = call->in[IN_X]->shape.dims;
    Layer layer = {call, cell, (Direction)attr_choice(call->node, "direction", directions),
                   .is_batch_first = attr_int(call->node, "layout", 0) != 0};
    layer.steps = x[layer.is_batch_first ? 1 : 0];
    layer.batch = x[layer.is_batch_first ? 0 : 1];
    layer.inputs = x[2];
    layer.directions = layer.direction == BIDIRECTIONAL ? 2 : 1;
    layer.size = attr_int(call->node, "hidden_size", call->in[IN_R]->shape.dims[2]);
    if (layer.size < 0 || layer.size > INT32_MAX)
        fail("hidden_size must be between 0 and %d, not %" PRId64, INT32_MAX, layer.size);
    layer.width = cell->gate_count * layer.size;
    layer.clip = attr_float(call->node, "clip", INFINITY);
    if (!(layer.clip > 0))
        fail("clip must be positive, not %g", layer.clip);
    read_activations(call->node, cell->default_activations, cell->activation_count,
                     (size_t)layer.directions, layer.activations);
    return layer;
}

void shape_recurrent(const OpCall *call) {
    Layer layer = recurrent_layer(call, cell_of(call->node));
    int64_t directions = layer.directions, batch = layer.batch, size = layer.size;
    Shape state =
        layer.is_batch_first ? SHAPE(batch, directions, size) : SHAPE(directions, batch, size);
    expect_shape("W", call->in[IN_W], SHAPE(directions, layer.width, layer.inputs));
    expect_shape("R", call->in[IN_R], SHAPE(directions, layer.width, size));
    expect_shape("B", call->in[IN_BIAS], SHAPE(directions, 2 * layer.width));
    expect_shape("sequence_lens", call->in[IN_LENGTHS], SHAPE(batch));
    expect_shape("initial_h", call->in[IN_HIDDEN], state);
    expect_shape("initial_c", call->in[IN_MEMORY], state);
    expect_shape("P", call->in[IN_PEEPHOLES], SHAPE(directions, 3 * size));
    set_output_shape(call, OUT_Y,
                     layer.is_batch_first ? SHAPE(batch, layer.steps, directions, size)
                                          : SHAPE(layer.steps, directions, batch, size));
    set_output_shape(call, OUT_HIDDEN, state);
    set_output_shape(call, OUT_MEMORY, state);
    set_output_shape(call, OUT_TAPE,
                     SHAPE(directions, layer.steps, batch, tape_width(layer.cell, size)));
}

VECTORIZED static void add_bias(float *restrict to, int64_t stride, int64_t rows, const float *bias,
                                int64_t count) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < count; i++)
            to[row * stride + i] += bias[i];
}

void step_add_recurrence(const Step *step, float *to, int64_t to_stride, const float *state,
                         int64_t first, int64_t count) {
    int64_t size = step->size;
    step->r->multiply(step->r, step->first_gate + first,
                      &(Product){DTYPE_F32, step->rows, count * size, size,
                                 matrix_by_rows(state, size), .c = to, .c_stride = to_stride,
                                 .accumulate = true},
                      step->turn);
    if (step->r_bias)
        add_bias(to, to_stride, step->rows, step->r_bias + first * size, count * size);
}

// ---- Going through time

static float *initial_state(Arena *arena, const Sweep *sweep, const Tensor *tensor, int64_t begin,
                            int64_t end) {
    int64_t size = sweep->layer->size;
    float *state = NEW_ARRAY(arena, float, (end - begin) * size);
    for (int64_t sample = begin; tensor && sample < end; sample++)
        set_row(state + (sample - begin) * size,
                state_row(sweep->layer, sweep->number, tensor, sample, 0, 1), size);
    return state;
}

// An empty sequence ends in zeros, as in onnxruntime; the specification does not say.
static void store_final_state(const Sweep *sweep, const Tensor *tensor, const float *state,
                              int64_t begin, int64_t end) {
    int64_t size = sweep->layer->size;
    for (int64_t sample = begin; tensor && sample < end; sample++)
        set_row(state_row(sweep->layer, sweep->number, tensor, sample, 0, 1),
                length_of(sweep->layer, sample) > 0 ? state + (sample - begin) * size : NULL, size);
}

static void record_states(const Layer *layer, const Step *step) {
    const Cell *cell = layer->cell;
    for (int64_t row = 0, size = step->size; row < step->rows; row++) {
        float *states = step->gates + row * step->gates_stride + layer->width;
        set_row(states, step->hidden + row * size, size);
        if (cell->has_memory || cell->resets)
            set_row(states + size, (cell->resets ? step->aside : step->memory) + row * size, size);
    }
}

// Past its length a sample keeps its states and yields zeros, which also makes a backward sweep
// start at the sample's own end.
static void sweep_samples(const void *sweeps, int64_t number, int64_t begin, int64_t end) {
    const Sweep *sweep = (const Sweep *)sweeps + number;
    const Layer *layer = sweep->layer;
    const OpCall *call = layer->call;
    int64_t size = layer->size;
    Arena *arena = scratch_arena();
    float *hidden = initial_state(arena, sweep, call->in[IN_HIDDEN], begin, end);
    float *memory = initial_state(arena, sweep, call->in[IN_MEMORY], begin, end);
    Step step = sweep->step;
    step.rows = end - begin;
    step.hidden = hidden;
    step.memory = memory;
    step.next_hidden = NEW_ARRAY(arena, float, step.rows *size);
    step.next_memory = NEW_ARRAY(arena, float, step.rows *size);
    step.aside = floats_new(arena, step.rows * size);
    step.opened = floats_new(arena, step.rows * layer->width);
    step.gates_stride = row_at(layer, 1, 0) * sweep->gates_width;

    for (int64_t done = 0; done < layer->steps; done++) {
        budget_check();
        int64_t time = time_after(layer, number, done);
        step.gates = sweep->gates + row_at(layer, begin, time) * sweep->gates_width;
        step.turn = done;
        if (sweep->w_bias)
            add_bias(step.gates, step.gates_stride, step.rows, sweep->w_bias, layer->width);
        layer->cell->step(&step);
        if (call->out[OUT_TAPE])
            record_states(layer, &step);
        for (int64_t sample = begin, at = 0; sample < end; sample++, at += size) {
            bool is_live = time < length_of(layer, sample);
            if (is_live)
                set_row(hidden + at, step.next_hidden + at, size);
            if (is_live && layer->cell->has_memory)
                set_row(memory + at, step.next_memory + at, size);
            if (call->out[OUT_Y])
                set_row(state_row(layer, number, call->out[OUT_Y], sample, time, layer->steps),
                        is_live ? hidden + at : NULL, size);
        }
    }
    store_final_state(sweep, call->out[OUT_HIDDEN], hidden, begin, end);
    store_final_state(sweep, call->out[OUT_MEMORY], memory, begin, end);
    arena_free(arena);
}

Step blank_step(const Layer *layer, int64_t direction) {
    const Cell *cell = layer->cell;
    const float *bias = direction_part(layer, IN_BIAS, direction);
    return (Step){
        .size = layer->size,
        .activations = layer->activations + (size_t)direction * cell->activation_count,
        .clip = layer->clip,
        .is_variant =
            cell->variant_attribute && attr_int(layer->call->node, cell->variant_attribute, 0),
        .peepholes = direction_part(layer, IN_PEEPHOLES, direction),
        .first_gate = direction * cell->gate_count,
        .r_bias = bias ? bias + layer->width : NULL,
    };
}

static Sweep start_sweep(const Layer *layer, int64_t number, const GateWeights *w,
                         const GateWeights *r) {
    const OpCall *call = layer->call;
    const Tensor *tape = call->out[OUT_TAPE];
    int64_t rows = layer->steps * layer->batch;
    int64_t width = tape ? tape_width(layer->cell, layer->size) : layer->width;
    float *gates = tape ? (float *)tape->data + number * rows * width
                        : floats_tensor(call->scratch, SHAPE(rows, width)).data;
    Step step = blank_step(layer, number);
    step.r = r;
    w->multiply(w, step.first_gate,
                &(Product){DTYPE_F32, rows, layer->width, layer->inputs,
                           matrix_by_rows(call->in[IN_X]->data, layer->inputs), .c = gates,
                           .c_stride = width},
                0);
    return (Sweep){layer, number, gates, width, direction_part(layer, IN_BIAS, number), step};
}

// A part is a direction's sweep over one group of samples.
typedef struct {
    SweepBody *body;
    const void *context;
    int64_t batch, groups;
} Parts;

static void run_parts(void *context, int64_t begin, int64_t end) {
    const Parts *parts = context;
    int64_t batch = parts->batch, groups = parts->groups;
    for (int64_t part = begin; part < end; part++)
        parts->body(parts->context, part / groups, part % groups * batch / groups,
                    (part % groups + 1) * batch / groups);
}

void for_each_sweep(const Layer *layer, SweepBody *body, const void *context) {
    enum { SAMPLES_PER_GROUP = 4 };
    Parts parts = {body, context, layer->batch,
                   MAX(parallel_threads_available() / layer->directions, 1)};
    // A product's sums go in an order that depends on its number of rows.
    if (layer->call->ignores_threads || layer->batch < SAMPLES_PER_GROUP * parts.groups)
        parts.groups = 1;
    // Threads that share each step's product must meet after it, so that pays only if they are
    // more.
    int64_t count = layer->directions * parts.groups;
    bool shares_steps =
        parallel_workers(product_work(layer->batch, layer->width, layer->size), 1).count > count;
    parallel_for(count, shares_steps ? count : 1, run_parts, &parts);
}

void run_recurrent_with(const OpCall *call, const GateWeights *w, const GateWeights *r) {
    Layer layer = recurrent_layer(call, cell_of(call->node));
    for (int64_t sample = 0; sample < layer.batch; sample++)
        if (length_of(&layer, sample) < 0 || length_of(&layer, sample) > layer.steps)
            fail("sequence_lens must be between 0 and %" PRId64 ", not %" PRId64, layer.steps,
                 length_of(&layer, sample));
    Sweep sweeps[2];
    for (int64_t number = 0; number < layer.directions; number++)
        sweeps[number] = start_sweep(&layer, number, w, r);
    for_each_sweep(&layer, sweep_samples, sweeps);
}

// ---- Weights that lie as in the model

typedef struct {
    GateWeights base;
    const Multiplier *multiplier;
    Matrix all; // [depth, all gates]
    int64_t size;
} PlainWeights;

static void multiply_plain(const GateWeights *base, int64_t first, const Product *product,
                           int64_t turn) {
    (void)turn;
    const PlainWeights *weights = (const PlainWeights *)base;
    Product whole = *product;
    whole.b = matrix_from(weights->all, 0, first * weights->size);
    matrix_multiply(weights->multiplier, &whole);
}

void run_recurrent(const OpCall *call) {
    PlainWeights weights[2];
    for (int i = 0; i < 2; i++) {
        const Tensor *given = call->in[IN_W + i];
        weights[i] =
            (PlainWeights){{multiply_plain},
                           call->multiplier,
                           matrix_by_columns(floats_of(call->scratch, given), given->shape.dims[2]),
                           call->in[IN_R]->shape.dims[2]};
    }
    run_recurrent_with(call, &weights[0].base, &weights[1].base);
}
