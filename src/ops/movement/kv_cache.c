#include "ops/movement/kv_cache.h"

#include <inttypes.h>
#include <math.h>

#include "base/budget.h"

KvCache *kv_cache_new(Arena *arena, int axis, DType preferred, DType declared, int64_t longest) {
    KvCache cache = {{.dtype = preferred},   arena,
                     .axis = axis,           .longest = longest,
                     .preferred = preferred, .declared = declared};
    return arena_copy(arena, &cache, 1, sizeof cache);
}

static int64_t length_of(const KvCache *cache) {
    return cache->entries.shape.dims[cache->axis];
}

// The cache outlasts the call, which so does not pay for it.
static void move_entries(KvCache *cache, Shape shape, int64_t kept, int64_t capacity, DType dtype) {
    bool was_exempt = budget_exempt(true);
    Arena *storage = scratch_arena();
    shape.dims[cache->axis] = capacity;
    View moved = view_slice(view_new(storage, dtype, shape), cache->axis, 0, kept);
    budget_exempt(was_exempt);
    if (kept > 0)
        view_copy(&moved, &cache->entries);
    arena_free(cache->storage);
    arena_move(storage, cache->owner);
    cache->storage = storage;
    cache->entries = moved;
    cache->capacity = capacity;
}

void require_within_limit(int64_t length, int64_t longest) {
    if (longest && length > longest)
        fail("the state would grow to %" PRId64 " tokens, past its max-length of %" PRId64, length,
             longest);
}

// Growing by a share keeps the copies in proportion to the appends.
void kv_cache_resize(KvCache *cache, const Shape *shape) {
    enum { LEAST_ROOM = 64 };
    int64_t length = shape->dims[cache->axis];
    require_within_limit(length, cache->longest);
    Shape alike = cache->entries.shape;
    alike.dims[cache->axis] = length;
    if (length == 0 || !shape_equal(&alike, shape))
        move_entries(cache, *shape, 0, 0, cache->preferred);
    if (length > cache->capacity) {
        int64_t capacity = length + MAX(length / 4, LEAST_ROOM);
        move_entries(cache, *shape, length_of(cache),
                     cache->longest ? MIN(capacity, cache->longest) : capacity,
                     cache->entries.dtype);
    }
    cache->entries.shape = *shape;
}

static bool overflows(const View *fresh, DType half) {
    Arena *scratch = scratch_arena();
    View wide = view_new(scratch, DTYPE_F32, fresh->shape);
    view_copy(&wide, fresh);
    const float *elements = wide.data;
    float largest = 0;
    for (int64_t i = 0, count = shape_count(&wide.shape); i < count; i++)
        largest = isfinite(elements[i]) ? MAX(fabsf(elements[i]), largest) : largest;
    arena_free(scratch);
    return isinf(half_to_float(half_format(half), half_from_float(half_format(half), largest)));
}

// So storing in half never makes an infinity that the plain loop would not have.
static void fit_range(KvCache *cache, const View *fresh) {
    DType stored = cache->entries.dtype;
    if (stored != cache->declared && dtype_in(stored, HALVES) && overflows(fresh, stored))
        move_entries(cache, cache->entries.shape, length_of(cache), cache->capacity,
                     cache->declared);
}

void kv_cache_assign(KvCache *cache, const Tensor *dense) {
    View given = view_of(dense);
    kv_cache_resize(cache, &dense->shape);
    fit_range(cache, &given);
    view_copy(&cache->entries, &given);
}

View append_entries(const Tensor *present, const Tensor *past, View fresh, int axis,
                    const int64_t *starts) {
    View all = view_of(present);
    int64_t past_length = past ? past->shape.dims[axis] : 0, length = all.shape.dims[axis];
    if (present->strided) {
        KvCache *cache = (KvCache *)present->strided;
        kv_cache_resize(cache, &present->shape);
        fit_range(cache, &fresh);
        all = cache->entries;
    } else if (past_length > 0) {
        View first = view_slice(all, axis, 0, past_length), earlier = view_of(past);
        view_copy(&first, &earlier);
    }
    for (int64_t row = 0; row < (starts ? all.shape.dims[0] : 1); row++) {
        View to = starts ? view_slice(all, 0, row, 1) : all;
        View from = starts ? view_slice(fresh, 0, row, 1) : fresh;
        int64_t start = starts ? starts[row] : past_length;
        View gap = view_slice(to, axis, past_length, MAX(start - past_length, 0));
        View nothing = view_slice(from, axis, 0, 0),
             rest = view_slice(to, axis, start, length - start);
        if (start > past_length)
            view_copy(&gap, &nothing);
        view_copy(&rest, &from);
    }
    return all;
}
