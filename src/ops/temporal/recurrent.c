#include "ops/temporal/recurrent.h"

#include <math.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/layers/expect.h"

enum { IN_X, IN_W, IN_R, IN_BIAS, IN_LENGTHS, IN_HIDDEN, IN_MEMORY, IN_PEEPHOLES };
enum { OUT_Y, OUT_HIDDEN, OUT_MEMORY };

typedef enum { FORWARD, REVERSE, BIDIRECTIONAL } Direction;

typedef struct {
    const OpCall *call;
    const Cell *cell;
    Direction direction;
    bool is_batch_first;
    int64_t steps, batch, inputs, directions, size;
    int64_t width; // of all gates
    Activation activations[2 * MAX_CELL_ACTIVATIONS];
    float clip;
} Layer;

// One direction of a layer.
typedef struct {
    const Layer *layer;
    int64_t number;
    bool goes_back;
    float *gates; // a row for each row of X
    Step step;    // all but the samples' part
} Sweep;

static Layer layer_of(const OpCall *call, const Cell *cell) {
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

void shape_recurrent(const OpCall *call, const Cell *cell) {
    Layer layer = layer_of(call, cell);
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
    Matrix r = step->r;
    r.data = (const float *)r.data + first * size * r.column_stride;
    matrix_multiply(step->multiplier,
                    &(Product){DTYPE_F32, step->rows, count * size, size,
                               matrix_by_rows(state, size), r, to, to_stride, .accumulate = true});
    if (step->r_bias)
        add_bias(to, to_stride, step->rows, step->r_bias + first * size, count * size);
}

// ---- Going through time

static int64_t length_of(const Layer *layer, int64_t sample) {
    const Tensor *lengths = layer->call->in[IN_LENGTHS];
    return lengths ? ((const int32_t *)lengths->data)[sample] : layer->steps;
}

// A sample's row of a state or, one state after another, of Y.
static float *state_row(const Sweep *sweep, const Tensor *tensor, int64_t sample, int64_t time,
                        int64_t steps) {
    const Layer *layer = sweep->layer;
    int64_t row = layer->is_batch_first
                      ? (sample * steps + time) * layer->directions + sweep->number
                      : (time * layer->directions + sweep->number) * layer->batch + sample;
    return (float *)tensor->data + row * layer->size;
}

// Copies a row, or clears it if there is no source.
static void set_row(float *to, const float *from, int64_t size) {
    if (from)
        memcpy(to, from, (size_t)size * sizeof *to);
    else
        memset(to, 0, (size_t)size * sizeof *to);
}

static float *initial_state(Arena *arena, const Sweep *sweep, const Tensor *tensor, int64_t begin,
                            int64_t end) {
    int64_t size = sweep->layer->size;
    float *state = NEW_ARRAY(arena, float, (end - begin) * size);
    for (int64_t sample = begin; tensor && sample < end; sample++)
        set_row(state + (sample - begin) * size, state_row(sweep, tensor, sample, 0, 1), size);
    return state;
}

// An empty sequence ends in zeros, as in onnxruntime; the specification does not say.
static void store_final_state(const Sweep *sweep, const Tensor *tensor, const float *state,
                              int64_t begin, int64_t end) {
    int64_t size = sweep->layer->size;
    for (int64_t sample = begin; tensor && sample < end; sample++)
        set_row(state_row(sweep, tensor, sample, 0, 1),
                length_of(sweep->layer, sample) > 0 ? state + (sample - begin) * size : NULL, size);
}

// Past its length a sample keeps its states and yields zeros, which also makes a backward sweep
// start at the sample's own end.
static void sweep_samples(void *context, int64_t begin, int64_t end) {
    const Sweep *sweep = context;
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
    step.gates_stride = (layer->is_batch_first ? layer->steps : 1) * layer->width;
    int64_t time_stride = (layer->is_batch_first ? 1 : layer->batch) * layer->width;

    for (int64_t done = 0; done < layer->steps; done++) {
        budget_check();
        int64_t time = sweep->goes_back ? layer->steps - 1 - done : done;
        step.gates = sweep->gates + time * time_stride + begin * step.gates_stride;
        layer->cell->step(&step);
        for (int64_t sample = begin, at = 0; sample < end; sample++, at += size) {
            bool is_live = time < length_of(layer, sample);
            if (is_live)
                set_row(hidden + at, step.next_hidden + at, size);
            if (is_live && layer->cell->has_memory)
                set_row(memory + at, step.next_memory + at, size);
            if (call->out[OUT_Y])
                set_row(state_row(sweep, call->out[OUT_Y], sample, time, layer->steps),
                        is_live ? hidden + at : NULL, size);
        }
    }
    store_final_state(sweep, call->out[OUT_HIDDEN], hidden, begin, end);
    store_final_state(sweep, call->out[OUT_MEMORY], memory, begin, end);
    arena_free(arena);
}

// One direction's part of an input that has the directions as its first axis, or null.
static const float *direction_part(const Layer *layer, size_t input, int64_t number) {
    const Tensor *tensor = layer->call->in[input];
    return tensor ? (const float *)tensor->data + number * tensor_count(tensor) / layer->directions
                  : NULL;
}

// Products are faster with R stored by rows, which repays the copy if there are enough steps.
static Matrix recurrence_matrix(const Layer *layer, const float *r) {
    enum { STEPS_WORTH_A_COPY = 16, BAND = 16 };
    int64_t size = layer->size, width = layer->width;
    if (layer->steps < STEPS_WORTH_A_COPY)
        return matrix_by_columns(r, size);
    float *copy = arena_buffer(layer->call->scratch, (size_t)(size * width), sizeof *copy);
    for (int64_t first = 0; first < width; first += BAND)
        for (int64_t i = 0; i < size; i++)
            for (int64_t j = first; j < MIN(first + BAND, width); j++)
                copy[i * width + j] = r[j * size + i];
    return matrix_by_rows(copy, width);
}

static void run_direction(const Layer *layer, int64_t number, float *gates) {
    const Cell *cell = layer->cell;
    const float *bias = direction_part(layer, IN_BIAS, number);
    int64_t rows = layer->steps * layer->batch;
    matrix_multiply(
        layer->call->multiplier,
        &(Product){DTYPE_F32, rows, layer->width, layer->inputs,
                   matrix_by_rows(layer->call->in[IN_X]->data, layer->inputs),
                   matrix_by_columns(direction_part(layer, IN_W, number), layer->inputs), gates,
                   layer->width});
    if (bias)
        add_bias(gates, layer->width, rows, bias, layer->width);

    Step step = {
        .size = layer->size,
        .activations = layer->activations + (size_t)number * cell->activation_count,
        .clip = layer->clip,
        .is_variant =
            cell->variant_attribute && attr_int(layer->call->node, cell->variant_attribute, 0),
        .peepholes = direction_part(layer, IN_PEEPHOLES, number),
        .r = recurrence_matrix(layer, direction_part(layer, IN_R, number)),
        .r_bias = bias ? bias + layer->width : NULL,
        .multiplier = layer->call->multiplier,
    };
    Sweep sweep = {layer, number, layer->direction == REVERSE || number == 1, gates, step};
    // Samples are independent. If they are too few to share out, each step's product is threaded.
    enum { SAMPLES_PER_THREAD = 4 };
    // A product's sums go in an order that depends on its number of rows.
    bool has_enough = !layer->call->ignores_threads &&
                      layer->batch >= (int64_t)SAMPLES_PER_THREAD * parallel_threads();
    parallel_for(layer->batch, has_enough ? 1 : layer->batch, sweep_samples, &sweep);
}

void run_recurrent(const OpCall *call, const Cell *cell) {
    Layer layer = layer_of(call, cell);
    for (int64_t sample = 0; sample < layer.batch; sample++)
        if (length_of(&layer, sample) < 0 || length_of(&layer, sample) > layer.steps)
            fail("sequence_lens must be between 0 and %" PRId64 ", not %" PRId64, layer.steps,
                 length_of(&layer, sample));
    float *gates = arena_buffer(call->scratch, (size_t)(layer.steps * layer.batch),
                                (size_t)layer.width * sizeof *gates);
    for (int64_t number = 0; number < layer.directions; number++)
        run_direction(&layer, number, gates);
}
