// A decoder's keys or values between its calls, with room to grow in place. A run gets the cache as
// a strided input, which one node appends to.
#pragma once

#include "ops/op.h"
#include "ops/view.h"

typedef struct {
    View entries; // first, so that a tensor leads to its cache
    Arena *owner, *storage;
    int axis;
    int64_t capacity, longest; // along the axis; `longest` is 0 for no limit
    // The entries are stored in the first type, until one is too large for it.
    DType preferred, declared;
} KvCache;

// It holds no entries, and ends with the arena.
KvCache *kv_cache_new(Arena *arena, int axis, DType preferred, DType declared, int64_t longest);
void require_within_limit(int64_t length, int64_t longest);
// Keeps the entries that the new length leaves, unless another size changes.
void kv_cache_resize(KvCache *cache, const Shape *shape);
void kv_cache_assign(KvCache *cache, const Tensor *dense);

static inline Tensor kv_cache_tensor(const KvCache *cache) {
    return (Tensor){TENSOR_DENSE, cache->declared, cache->entries.shape,
                    .strided = &cache->entries};
}

// Fills `present`, which is dense or lies in the same cache as `past`, and returns its view. Each
// row of the first axis gets its past up to its start, its fresh entries, and then zeros. Without
// `starts`, they follow the whole past.
View append_entries(const Tensor *present, const Tensor *past, View fresh, int axis,
                    const int64_t *starts);

// The same as an operator, along the attribute `axis`. With starts, the result is as long as the
// past or as `length`. A past of no length may have any other sizes, as exporters leave some open.
enum { APPEND_PAST, APPEND_FRESH, APPEND_STARTS, APPEND_LENGTH };
extern const OpDef op_Append;
// Expand, with a strided result. A view must be able to have its input's shape.
extern const OpDef op_Spread;
// A Transpose of the last two axes, with a strided result.
extern const OpDef op_Turn;
