// Ordering elements of any type, through integer keys.
#pragma once

#include "ops/tensor.h"

// Keys compare as their elements do. Both zeros are equal, and so are all NaNs, which come last.
// Inverting a key's bits reverses the order.
void order_keys(uint64_t *keys, DType dtype, const void *elements, int64_t count);

typedef struct {
    uint64_t key;
    int64_t index;
} Ranked;

// Sorts the `wanted` least items to the front, by key and then by index. The others are lost.
void sort_least(Ranked *items, int64_t count, int64_t wanted);
