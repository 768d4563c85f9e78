#include "runtime/weights.h"

#include <inttypes.h>

#include "base/budget.h"
#include "base/map.h"
#include "base/parallel.h"

struct PackedWeights {
    Arena *arena;
    Map copies;
    char *free;
    size_t left, used;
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
static void *allocate(PackedWeights *weights, size_t size) {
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

// It goes by slabs of whole blocks along the outermost axis, so that little of the file is resident
// at a time.
typedef struct {
    const WeightSource *source;
    const Packed *packed;
    int axis;
    int64_t thickness;
} Slabs;

static void pack_slabs(void *context, int64_t begin, int64_t end) {
    const Slabs *slabs = context;
    const Literal *literal = slabs->source->literal;
    const Layout *layout = &slabs->packed->layout;
    View slab = slabs->source->plain, packed = {(void *)slabs->packed->data, slabs->packed->dtype};
    int axis = slabs->axis;
    int64_t extent = slab.shape.dims[axis], slice = literal->count / extent;
    Arena *scratch = scratch_arena();
    slab.dtype = packed.dtype;
    slab.data = arena_buffer(scratch, (size_t)(slabs->thickness * slice), dtype_size(slab.dtype));
    for (; begin < end; begin++) {
        budget_check();
        int64_t first = begin * slabs->thickness, count = MIN(extent - first, slabs->thickness);
        if (slab.dtype == literal->dtype)
            literal_read(literal, first * slice, count * slice, slab.data);
        else
            literal_read_floats(literal, first * slice, count * slice, slab.data);
        slab.shape.dims[axis] = count;
        int64_t offset = first / layout_block(layout, axis) * layout->strides[axis];
        layout_copy(layout, view_element(&packed, offset), &slab, true);
    }
    arena_free(scratch);
}

static int outermost_axis(const View *plain) {
    for (int axis = 0; axis < plain->shape.rank; axis++)
        if (plain->shape.dims[axis] > 1 &&
            plain->shape.dims[axis] * plain->strides[axis] == shape_count(&plain->shape))
            return axis;
    return 0;
}

static void pack(const Packed *packed, const WeightSource *source) {
    enum { SLAB_ELEMENTS = 1 << 17 };
    layout_clear_padding(&packed->layout, packed->dtype, (void *)packed->data);
    int axis = outermost_axis(&source->plain);
    int64_t extent = source->plain.shape.dims[axis], block = layout_block(&packed->layout, axis);
    int64_t blocks = MAX(SLAB_ELEMENTS / (source->literal->count / extent) / block, 1);
    Slabs slabs = {source, packed, axis, MIN(extent, blocks * block)};
    parallel_for((extent - 1) / slabs.thickness + 1, 1, pack_slabs, &slabs);
}

Packed *weights_pack(PackedWeights *weights, const WeightSource *source, DType dtype,
                     const Layout *layout) {
    Packed *packed = weights_find(weights, source);
    if (packed)
        return packed;
    packed = NEW(weights->arena, Packed);
    *packed = (Packed){dtype, *layout, allocate(weights, (size_t)layout->size * dtype_size(dtype))};
    pack(packed, source);
    map_put(weights->arena, &weights->copies, key_of(weights->arena, source), packed);
    return packed;
}
