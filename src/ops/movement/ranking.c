#include "ops/movement/ranking.h"

#include <math.h>

#include "base/vectorize.h"

static const uint64_t SIGN_BIT = (uint64_t)1 << 63;

VECTORIZED static void order_reals(uint64_t *keys, DType dtype, const char *elements,
                                   int64_t count) {
    enum { CHUNK = 512 };
    for (int64_t first = 0; first < count; first += CHUNK) {
        double values[CHUNK];
        int64_t length = MIN(count - first, CHUNK);
        convert_elements(DTYPE_F64, values, dtype, elements + (size_t)first * dtype_size(dtype),
                         length);
        for (int64_t i = 0; i < length; i++) {
            uint64_t bits;
            memcpy(&bits, &values[i], sizeof bits);
            uint64_t key = values[i] < 0 ? ~bits : bits | SIGN_BIT;
            keys[first + i] = isnan(values[i]) ? UINT64_MAX : key;
        }
    }
}

void order_keys(uint64_t *keys, DType dtype, const void *elements, int64_t count) {
    if (dtype_in(dtype, FLOATS)) {
        order_reals(keys, dtype, elements, count);
    } else if (count > 0) {
        convert_elements(DTYPE_U64, keys, dtype, elements, count);
        for (int64_t i = 0; dtype_in(dtype, SIGNED_INTEGERS) && i < count; i++)
            keys[i] ^= SIGN_BIT;
    }
}

static bool precedes(Ranked a, Ranked b) {
    return a.key < b.key || (a.key == b.key && a.index < b.index);
}

// Puts the item in a hole of a heap whose greatest item is on top.
static void sift_down(Ranked *heap, int64_t count, int64_t hole, Ranked item) {
    for (int64_t child = 2 * hole + 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && precedes(heap[child], heap[child + 1]);
        if (!precedes(item, heap[child]))
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = item;
}

void sort_least(Ranked *items, int64_t count, int64_t wanted) {
    for (int64_t i = wanted / 2 - 1; i >= 0; i--)
        sift_down(items, wanted, i, items[i]);
    for (int64_t i = wanted; wanted > 0 && i < count; i++)
        if (precedes(items[i], items[0]))
            sift_down(items, wanted, 0, items[i]);
    for (int64_t last = wanted - 1; last > 0; last--) {
        Ranked greatest = items[0];
        sift_down(items, last, 0, items[last]);
        items[last] = greatest;
    }
}
