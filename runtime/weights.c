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
    const Literal *literal;
    const Packed *packed;
    int axis;
    int64_t extent, slice, thickness;
    const Relayout *whole, *last;
} Job;

static void pack_slabs(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    DType dtype = job->packed->dtype;
    Arena *scratch = scratch_arena();
    void *elements =
        arena_buffer(scratch, (size_t)(job->thickness * job->slice), dtype_size(dtype));
    for (int64_t first = begin * job->thickness; begin < end; begin++, first += job->thickness) {
        budget_check();
        int64_t count = MIN(job->extent - first, job->thickness);
        if (dtype == job->literal->dtype)
            literal_read(job->literal, first * job->slice, count * job->slice, elements);
        else
            literal_read_floats(job->literal, first * job->slice, count * job->slice, elements);
        int64_t offset = layout_offset(&job->packed->layout, job->axis, first);
        relayout_run(count == job->thickness ? job->whole : job->last, dtype,
                     (char *)job->packed->data + (size_t)offset * dtype_size(dtype), elements);
    }
    arena_free(scratch);
}

static int outermost_axis(const Layout *plain) {
    for (int axis = 0; axis < plain->shape.rank; axis++)
        if (plain->shape.dims[axis] > 1 &&
            plain->shape.dims[axis] * plain->strides[axis] == plain->size)
            return axis;
    return 0;
}

static void pack(const Packed *packed, const WeightSource *source) {
    enum { SLAB_ELEMENTS = 1 << 17 };
    const Layout *layout = &packed->layout;
    layout_clear_padding(layout, packed->dtype, (void *)packed->data);
    Job job = {source->literal, packed, outermost_axis(&source->plain)};
    job.extent = source->plain.shape.dims[job.axis];
    job.slice = source->literal->count / job.extent;
    int64_t block = layout_block(layout, job.axis);
    job.thickness = MIN(job.extent, MAX(SLAB_ELEMENTS / job.slice / block, 1) * block);
    Arena *scratch = scratch_arena();
    Layout slab = source->plain;
    slab.shape.dims[job.axis] = job.thickness;
    job.whole = relayout_new(scratch, layout, &slab);
    slab.shape.dims[job.axis] = job.extent % job.thickness;
    job.last = slab.shape.dims[job.axis] ? relayout_new(scratch, layout, &slab) : NULL;
    parallel_for((job.extent - 1) / job.thickness + 1, 1, pack_slabs, &job);
    arena_free(scratch);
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
