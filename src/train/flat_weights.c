#include "train/flat_weights.h"

#include "base/json.h"
#include "ops/constant.h"

FlatWeights flat_new(Arena *arena, Weights weights) {
    enum { LINE = BUFFER_ALIGNMENT / sizeof(float) };
    FlatWeights flat = {weights, NEW_ARRAY(arena, int64_t, weights.count)};
    for (size_t i = 0; i < weights.count; i++) {
        flat.offsets[i] = flat.count;
        flat.count += (shape_count(&weights.items[i].shape) + LINE - 1) / LINE * LINE;
    }
    flat.values = flat_vector(arena, &flat);
    flat_fill_initial(&flat, flat.values);
    return flat;
}

void flat_fill_initial(const FlatWeights *flat, float *vector) {
    for (size_t i = 0; i < flat->weights.count; i++) {
        const Literal *literal = value_literal(flat->weights.items[i].source);
        Tensor tensor = flat_tensor(flat, vector, i);
        Arena *scratch = scratch_arena();
        convert_elements(DTYPE_F32, tensor.data, literal->dtype, literal_elements(scratch, literal),
                         literal->count);
        input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
        arena_free(scratch);
    }
}

float *flat_vector(Arena *arena, const FlatWeights *flat) {
    float *vector = arena_buffer(arena, (size_t)flat->count, sizeof *vector);
    return memset(vector, 0, (size_t)flat->count * sizeof *vector);
}

Tensor flat_tensor(const FlatWeights *flat, const float *vector, size_t i) {
    return (Tensor){TENSOR_DENSE, DTYPE_F32, flat->weights.items[i].shape,
                    (void *)(vector + flat->offsets[i])};
}

void flat_list(Arena *arena, const FlatWeights *flat, const float *vector, const char *prefix,
               NamedTensors *list) {
    for (size_t i = 0; i < flat->weights.count; i++)
        PUSH(arena, *list,
             (NamedTensor){arena_format(arena, "%s%s", prefix, flat->weights.items[i].name),
                           flat_tensor(flat, vector, i)});
}

void flat_fill(const FlatWeights *flat, float *vector, NamedTensors list, const char *prefix,
               DTypeSet dtypes) {
    Arena *scratch = scratch_arena();
    Map by_name = {0};
    for (size_t i = 0; i < list.count; i++)
        map_put(scratch, &by_name, utf8_text(scratch, list.items[i].name), &list.items[i].tensor);
    for (size_t i = 0; i < flat->weights.count; i++) {
        const char *name = arena_format(scratch, "%s%s", prefix, flat->weights.items[i].name);
        const Tensor *from = map_get(&by_name, utf8_text(scratch, name));
        Tensor to = flat_tensor(flat, vector, i);
        if (!from)
            fail("there is no tensor '%s'", name);
        if (from->kind != TENSOR_DENSE || !dtype_in(from->dtype, dtypes) ||
            !shape_equal(&from->shape, &to.shape))
            fail("'%s' is %s %s, not fp32 %s", name, dtype_name(from->dtype),
                 shape_text(&from->shape).chars, shape_text(&to.shape).chars);
        if (from->dtype == DTYPE_F32)
            memcpy(to.data, from->data, tensor_size(&to));
        else
            convert_elements(DTYPE_F32, to.data, from->dtype, from->data, tensor_count(&to));
    }
    arena_free(scratch);
}
