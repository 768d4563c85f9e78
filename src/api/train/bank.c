#include "api/train/bank.h"

#include "api/json.h"
#include "ops/constant.h"

Bank bank_new(Arena *arena, Weights weights) {
    enum { LINE = BUFFER_ALIGNMENT / sizeof(float) };
    Bank bank = {weights, NEW_ARRAY(arena, int64_t, weights.count)};
    for (size_t i = 0; i < weights.count; i++) {
        bank.offsets[i] = bank.count;
        bank.count += (shape_count(&weights.items[i].shape) + LINE - 1) / LINE * LINE;
    }
    bank.values = bank_vector(arena, &bank);
    for (size_t i = 0; i < weights.count; i++) {
        const Literal *literal = value_literal(weights.items[i].source);
        Tensor tensor = bank_tensor(&bank, bank.values, i);
        Arena *scratch = scratch_arena();
        convert_elements(DTYPE_F32, tensor.data, literal->dtype, literal_elements(scratch, literal),
                         literal->count);
        input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
        arena_free(scratch);
    }
    return bank;
}

float *bank_vector(Arena *arena, const Bank *bank) {
    float *vector = arena_buffer(arena, (size_t)bank->count, sizeof *vector);
    return memset(vector, 0, (size_t)bank->count * sizeof *vector);
}

Tensor bank_tensor(const Bank *bank, const float *vector, size_t i) {
    return (Tensor){TENSOR_DENSE, DTYPE_F32, bank->weights.items[i].shape,
                    (void *)(vector + bank->offsets[i])};
}

void bank_list(Arena *arena, const Bank *bank, const float *vector, const char *prefix,
               NamedTensors *list) {
    for (size_t i = 0; i < bank->weights.count; i++)
        PUSH(arena, *list,
             (NamedTensor){arena_format(arena, "%s%s", prefix, bank->weights.items[i].name),
                           bank_tensor(bank, vector, i)});
}

void bank_fill(const Bank *bank, float *vector, NamedTensors list, const char *prefix,
               DTypeSet dtypes) {
    Arena *scratch = scratch_arena();
    Map by_name = {0};
    for (size_t i = 0; i < list.count; i++)
        map_put(scratch, &by_name, utf8_text(scratch, list.items[i].name), &list.items[i].tensor);
    for (size_t i = 0; i < bank->weights.count; i++) {
        const char *name = arena_format(scratch, "%s%s", prefix, bank->weights.items[i].name);
        const Tensor *from = map_get(&by_name, utf8_text(scratch, name));
        Tensor to = bank_tensor(bank, vector, i);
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
