#include "runtime/weights.h"

#include <inttypes.h>

#include "base/budget.h"
#include "base/map.h"
#include "base/parallel.h"

// A copy that is still to be filled. It goes by slabs of whole blocks along the outermost axis, so
// that little of the file is resident at a time.
typedef struct {
    WeightSource source;
    const Packed *packed;
    int axis;
    int64_t thickness, first_slab; // the slabs are counted through all such copies
} Pending;

struct PackedWeights {
    Arena *arena;
    Map copies;
    char *free;
    size_t left, used;
    VEC(Pending) pending;
    int64_t slabs;
};

PackedWeights *packed_weights_new(Arena *arena) {
    PackedWeights *weights = NEW(arena, PackedWeights);
    weights->arena = arena_new(arena);
    return weights;
}

size_t packed_weights_count(const PackedWeights *weights) {
    return weights->copies.count;
}

// The copies lie together in large blocks, so that they can have huge pages.
void *weights_allocate(PackedWeights *weights, size_t size) {
    enum { LARGEST_BLOCK = 64 << 20 };
    size = (size / BUFFER_ALIGNMENT + 1) * BUFFER_ALIGNMENT;
    if (size > weights->left) {
        weights->left = MAX(size, MIN(4 * weights->used, LARGEST_BLOCK));
        weights->free = arena_buffer(weights->arena, weights->left, 1);
    }
    weights->used += size;
    weights->left -= size;
    return (weights->free += size) - size;
}

static const char *key_of(Arena *arena, const WeightSource *source) {
    Text key = text_new(arena);
    text_add(&key, "%s %p", source->user, (const void *)source->literal);
    for (int axis = 0; axis < source->plain.shape.rank; axis++)
        text_add(&key, " %" PRId64 ":%" PRId64, source->plain.shape.dims[axis],
                 source->plain.strides[axis]);
    return key.chars;
}

Packed *weights_find(const PackedWeights *weights, const WeightSource *source) {
    Arena *scratch = scratch_arena();
    Packed *packed = map_get(&weights->copies, key_of(scratch, source));
    arena_free(scratch);
    return packed;
}

static void pack_slab(const Pending *copy, int64_t number, Arena *scratch) {
    const Literal *literal = copy->source.literal;
    const Layout *layout = &copy->packed->layout;
    View slab = copy->source.plain, packed = {(void *)copy->packed->data, copy->packed->dtype};
    int64_t extent = slab.shape.dims[copy->axis], slice = literal->count / extent;
    int64_t first = number * copy->thickness, count = MIN(extent - first, copy->thickness);
    slab.shape.dims[copy->axis] = count;
    slab.dtype = packed.dtype;
    slab.data = arena_buffer(scratch, (size_t)(count * slice), dtype_size(slab.dtype));
    if (slab.dtype == literal->dtype)
        literal_read(literal, first * slice, count * slice, slab.data);
    else
        literal_read_floats(literal, first * slice, count * slice, slab.data);
    int64_t offset = first / layout_block(layout, copy->axis) * layout->strides[copy->axis];
    layout_copy(layout, view_element(&packed, offset), &slab, true);
}

static void pack_slabs(void *context, int64_t begin, int64_t end) {
    const PackedWeights *weights = context;
    const Pending *copy = weights->pending.items, *last = copy + weights->pending.count - 1;
    Arena *scratch = scratch_arena();
    for (int64_t slab = begin; slab < end; slab++, arena_reset(scratch)) {
        budget_check();
        while (copy < last && copy[1].first_slab <= slab)
            copy++;
        pack_slab(copy, slab - copy->first_slab, scratch);
    }
    arena_free(scratch);
}

// All at once, so that the threads seldom fault on the same page.
void weights_fill(PackedWeights *weights) {
    if (!weights)
        return;
    parallel_for(weights->slabs, 2, pack_slabs, weights);
    weights->pending.count = 0;
    weights->slabs = 0;
}

static int outermost_axis(const View *plain) {
    for (int axis = 0; axis < plain->shape.rank; axis++)
        if (plain->shape.dims[axis] > 1 &&
            plain->shape.dims[axis] * plain->strides[axis] == shape_count(&plain->shape))
            return axis;
    return 0;
}

static void add_pending(PackedWeights *weights, const Packed *packed, const WeightSource *source) {
    // A thinner slab of a wide matrix would write a cache line here and there.
    enum { SLAB_ELEMENTS = 1 << 17, LEAST_THICKNESS = 8 };
    layout_clear_padding(&packed->layout, packed->dtype, (void *)packed->data);
    int axis = outermost_axis(&source->plain);
    int64_t extent = source->plain.shape.dims[axis], block = layout_block(&packed->layout, axis);
    int64_t blocks =
        MAX(MAX(SLAB_ELEMENTS / (source->literal->count / extent), LEAST_THICKNESS) / block, 1);
    Pending copy = {*source, packed, axis, MIN(extent, blocks * block), weights->slabs};
    PUSH(weights->arena, weights->pending, copy);
    weights->slabs += (extent - 1) / copy.thickness + 1;
}

Packed *weights_keep(PackedWeights *weights, const WeightSource *source, Packed packed) {
    Packed *kept = arena_copy(weights->arena, &packed, 1, sizeof packed);
    map_put(weights->arena, &weights->copies, key_of(weights->arena, source), kept);
    return kept;
}

Packed *weights_pack(PackedWeights *weights, const WeightSource *source, DType dtype,
                     const Layout *layout) {
    Packed *packed = weights_find(weights, source);
    if (packed)
        return packed;
    packed = NEW(weights->arena, Packed);
    *packed = (Packed){dtype, *layout,
                       weights_allocate(weights, (size_t)layout->size * dtype_size(dtype))};
    add_pending(weights, packed, source);
    map_put(weights->arena, &weights->copies, key_of(weights->arena, source), packed);
    return packed;
}
