#include "ir/low_rank.h"

enum { BLOCK = 1024 };

Literal *low_rank_new(Arena *arena, LowRankSum sum) {
    Literal *literal = literal_without_data(arena, sum.base->dtype, sum.base->rank, sum.base->dims);
    literal->held_as = DTYPE_UNKNOWN;
    literal->origin = sum.base->origin;
    literal->sum = arena_copy(arena, &sum, 1, sizeof sum);
    return literal;
}

// Overwrites the terms.
static void add_to(DType dtype, void *elements, float *terms, int64_t count) {
    for (int64_t i = 0; dtype == DTYPE_F64 && i < count; i++)
        ((double *)elements)[i] += terms[i];
    for (int64_t i = 0; dtype == DTYPE_F32 && i < count; i++)
        ((float *)elements)[i] += terms[i];
    if (!dtype_in(dtype, HALVES))
        return;
    float wide[BLOCK];
    half_widen(half_format(dtype), wide, elements, (size_t)count);
    add_to(DTYPE_F32, terms, wide, count);
    half_narrow(half_format(dtype), elements, terms, (size_t)count);
}

void low_rank_read(const LowRankSum *sum, int64_t first, int64_t count, void *elements) {
    const Literal *base = sum->base;
    literal_read(base, first, count, elements);
    int64_t columns = base->count / base->dims[0];
    for (int64_t done = 0, length = 0; done < count; done += length) {
        int64_t row = (first + done) / columns, column = (first + done) % columns;
        length = MIN(MIN(count - done, columns - column), BLOCK);
        float terms[BLOCK];
        memset(terms, 0, (size_t)length * sizeof *terms);
        for (int64_t k = 0; k < sum->rank; k++) {
            const float *line = sum->right + k * columns + column;
            float factor = sum->left[row * sum->rank + k];
            for (int64_t j = 0; j < length; j++)
                terms[j] += factor * line[j];
        }
        add_to(base->dtype, (char *)elements + (size_t)done * dtype_size(base->dtype), terms,
               length);
    }
}

void compute_low_rank_sums(Model *model) {
    for (size_t i = 0; i < model->graph->initializers.count; i++) {
        Value *value = model->graph->initializers.items[i];
        const Literal *lazy = value->initializer;
        if (!lazy->sum)
            continue;
        Literal *plain = literal_without_data(model->arena, lazy->dtype, lazy->rank, lazy->dims);
        plain->bytes = (Bytes){literal_elements(model->arena, lazy), literal_size(lazy)};
        plain->origin = lazy->origin;
        value->initializer = plain;
    }
}
