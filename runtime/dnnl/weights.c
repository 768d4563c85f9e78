#include "runtime/dnnl/weights.h"

#include <inttypes.h>

bool input_is_weight(const OpCall *call, size_t input) {
    const Value *value = node_input(call->node, input);
    return value && value->initializer && !value->is_input && !value->initializer->sparse_values;
}

static const Literal *literal_of(const Builder *builder, size_t input) {
    return node_input(builder->call->node, input)->initializer;
}

// Nodes share a copy if they see one literal in the same way.
static const char *key_of(const Builder *builder, size_t input, const Layout *plain) {
    Text key = text_new(builder->arena);
    text_add(&key, "%p %zu", (const void *)literal_of(builder, input), input);
    for (int axis = 0; axis < plain->shape.rank; axis++)
        text_add(&key, " %" PRId64 ":%" PRId64, plain->shape.dims[axis], plain->strides[axis]);
    return key.chars;
}

const Packed *weights_find(const Builder *builder, size_t input, Desc plain) {
    Layout layout = layout_of(plain);
    return map_get(&builder->backend->packed, key_of(builder, input, &layout));
}

static int outermost_axis(const Layout *plain) {
    for (int axis = 0; axis < plain->shape.rank; axis++)
        if (plain->shape.dims[axis] > 1 &&
            plain->shape.dims[axis] * plain->strides[axis] == plain->size)
            return axis;
    return 0;
}

// Goes by slabs, so that little of the model's file is resident at a time.
static void pack(void *data, const Layout *layout, const Literal *literal, const Layout *plain) {
    enum { SLAB_ELEMENTS = 1 << 18, WHOLE_BLOCKS = 64 };
    if (layouts_agree(layout, plain)) {
        literal_read(literal, 0, literal->count, data);
        return;
    }
    size_t size = dtype_size(literal->dtype);
    if (layout->size > literal->count)
        memset(data, 0, (size_t)layout->size * size);
    int axis = outermost_axis(plain);
    int64_t extent = plain->shape.dims[axis], slice = literal->count / extent;
    int64_t thickness = MIN(extent, MAX(SLAB_ELEMENTS / slice / WHOLE_BLOCKS, 1) * WHOLE_BLOCKS);
    Arena *scratch = scratch_arena();
    void *elements = arena_buffer(scratch, (size_t)(thickness * slice), size);
    for (int64_t begin = 0; begin < extent; begin += thickness) {
        Slab slab = {axis, begin, MIN(extent, begin + thickness)};
        literal_read(literal, begin * slice, (slab.end - begin) * slice, elements);
        Arena *tables = arena_new(scratch);
        relayout_run(relayout_new(tables, layout, plain, &slab), literal->dtype, data, elements);
        arena_free(tables);
    }
    arena_free(scratch);
}

const Packed *weights_pack(Builder *builder, size_t input, Desc plain, Desc wanted) {
    builder->packed_inputs |= INPUT(input);
    const Packed *found = weights_find(builder, input, plain);
    if (found)
        return found;
    Backend *backend = builder->backend;
    const Literal *literal = literal_of(builder, input);
    Layout layout = layout_of(wanted), plain_layout = layout_of(plain);
    void *data = arena_buffer(backend->arena, (size_t)layout.size, dtype_size(literal->dtype));
    pack(data, &layout, literal, &plain_layout);
    Packed *packed = NEW(backend->arena, Packed);
    *packed = (Packed){literal->dtype, desc_copy(backend->arena, wanted), layout, data};
    const char *key = key_of(builder, input, &plain_layout);
    map_put(backend->arena, &backend->packed, arena_string(backend->arena, key, strlen(key)),
            packed);
    return packed;
}
