#include "passes/weights/matrices.h"

#include <inttypes.h>

#include "base/budget.h"

const char *matrix_key(Arena *arena, const Literal *matrix, bool is_transposed) {
    enum { SAMPLES = 4 };
    int64_t rows = matrix->dims[is_transposed], columns = matrix->dims[!is_transposed];
    Text key = text_new(arena);
    text_add(&key, "%d %" PRId64 " %" PRId64, matrix->dtype, rows, columns);
    for (int64_t i = 0; i < SAMPLES; i++) {
        int64_t row = (rows - 1) * (i + 1) / SAMPLES, column = (columns - 1) * i / SAMPLES;
        uint32_t bits = 0;
        literal_read(matrix, is_transposed ? column * rows + row : row * columns + column, 1,
                     &bits);
        text_add(&key, " %" PRIx32, bits);
    }
    return key.chars;
}

// A band of rows at a time, so that little of either is resident.
bool matrices_equal(const Literal *table, const Literal *copy, bool is_transposed) {
    enum { BAND = 1 << 20 };
    Arena *scratch = scratch_arena();
    int64_t rows = table->dims[0], columns = table->dims[1], height = MAX(BAND / columns, 1);
    size_t size = dtype_size(table->dtype), most = (size_t)(MIN(height, rows) * columns);
    char *band = arena_buffer(scratch, most, size), *line = arena_buffer(scratch, most, size);
    bool is_equal = true;
    for (int64_t first = 0; is_equal && first < rows; first += height) {
        budget_check();
        int64_t count = MIN(height, rows - first);
        literal_read(table, first * columns, count * columns, band);
        if (!is_transposed) {
            literal_read(copy, first * columns, count * columns, line);
            is_equal = memcmp(band, line, (size_t)(count * columns) * size) == 0;
        }
        for (int64_t column = 0; is_transposed && is_equal && column < columns; column++) {
            literal_read(copy, column * rows + first, count, line);
            for (int64_t i = 0; is_equal && i < count; i++)
                is_equal = memcmp(band + (size_t)(i * columns + column) * size,
                                  line + (size_t)i * size, size) == 0;
        }
    }
    arena_free(scratch);
    return is_equal;
}
