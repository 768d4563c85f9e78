// What the files of the oneDNN backend share.
#pragma once

#include "runtime/backend.h"
#include "runtime/cache.h"
#include "runtime/dnnl/operation.h"

typedef struct {
    Arena *arena;
    dnnl_engine_t engine;
    Cache *products;                       // of Operations, which all nodes share
    const char *matmul_names[DTYPE_COUNT]; // those that have been asked for
} Library;

// Packs the node's constant weights, if it is a product that has any.
const Packed *pack_matrix(const KernelRequest *request);
// For any operator that multiplies.
const Kernel *product_kernel(const KernelRequest *request);
// May decline.
const Kernel *conv_kernel(const KernelRequest *request);

// The name of oneDNN's product for factors of the type; null if it has no fast one.
const char *matmul_name(Arena *arena, dnnl_engine_t engine, DType dtype);
