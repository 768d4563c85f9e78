// Running training graphs in tests.
#pragma once

#include "passes/autodiff/training.h"
#include "runtime/executor.h"
#include "support.h"

#define FP32_POLICY ((Policy){.half = DTYPE_F16})
#define MIXED_POLICY(type) ((Policy){.half = (type), .half_compute = true})

const Training *training_from(Arena *arena, const char *source, TrainingRequest request);

// A graph with its inputs: a scale of 1, the weights that the model has, and no data yet.
typedef struct {
    Arena *arena;
    const TrainingGraph *graph;
    Executor *executor;
    Tensor *inputs, *outputs;
} Rig;

Rig rig_new(Arena *arena, const Training *training, const TrainingGraph *graph);
// Sets the outputs, which stay valid.
void rig_run(Rig *rig, uint64_t seed);

Tensor tensor_of(Arena *arena, DType dtype, Shape shape, const void *elements); // null for zeros
#define FLOATS_OF(shape, ...) tensor_of(arena, DTYPE_F32, shape, (float[]){__VA_ARGS__})
#define INTS_OF(shape, ...) tensor_of(arena, DTYPE_I64, shape, (int64_t[]){__VA_ARGS__})
