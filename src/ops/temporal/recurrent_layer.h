// A call of RNN, GRU or LSTM, as its forward and backward kernels both see it.
#pragma once

#include "ops/temporal/recurrent.h"

enum {
    IN_X,
    IN_W = RECURRENT_W,
    IN_R = RECURRENT_R,
    IN_BIAS,
    IN_LENGTHS,
    IN_HIDDEN,
    IN_MEMORY,
    IN_PEEPHOLES,
    IN_COUNT
};
enum { OUT_Y, OUT_HIDDEN, OUT_MEMORY, OUT_TAPE };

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

Layer recurrent_layer(const OpCall *call, const Cell *cell);
// A step of one direction, without its samples and its weights.
Step blank_step(const Layer *layer, int64_t direction);

// Directions and samples are independent, so threads share them. This is one direction's sweep over
// the samples from `begin` to `end`.
typedef void SweepBody(const void *context, int64_t direction, int64_t begin, int64_t end);
void for_each_sweep(const Layer *layer, SweepBody *body, const void *context);

// The time step that a direction takes after so many.
static inline int64_t time_after(const Layer *layer, int64_t direction, int64_t done) {
    return layer->direction == REVERSE || direction == 1 ? layer->steps - 1 - done : done;
}

// A sample's row of X, of the gates or of the tape.
static inline int64_t row_at(const Layer *layer, int64_t sample, int64_t time) {
    return layer->is_batch_first ? sample * layer->steps + time : time * layer->batch + sample;
}

static inline int64_t length_of(const Layer *layer, int64_t sample) {
    const Tensor *lengths = layer->call->in[IN_LENGTHS];
    return lengths ? ((const int32_t *)lengths->data)[sample] : layer->steps;
}

// A sample's row of a state or, one state after another, of Y.
static inline float *state_row(const Layer *layer, int64_t direction, const Tensor *tensor,
                               int64_t sample, int64_t time, int64_t steps) {
    int64_t row = layer->is_batch_first
                      ? (sample * steps + time) * layer->directions + direction
                      : (time * layer->directions + direction) * layer->batch + sample;
    return (float *)tensor->data + row * layer->size;
}

// Copies a row, or clears it if there is no source.
static inline void set_row(float *to, const float *from, int64_t size) {
    if (from)
        memcpy(to, from, (size_t)size * sizeof *to);
    else
        memset(to, 0, (size_t)size * sizeof *to);
}

// One direction's part of an input that has the directions as its first axis, or null.
static inline const float *direction_part(const Layer *layer, size_t input, int64_t direction) {
    const Tensor *tensor = layer->call->in[input];
    return tensor
               ? (const float *)tensor->data + direction * tensor_count(tensor) / layer->directions
               : NULL;
}
