#include <string.h>

#include "base/arena.h"
#include "base/vectorize.h"
#include "ops/product/blocked.h"

INLINED void pack_row(char *to, Matrix from, int64_t columns, int64_t width, int64_t size) {
    if (from.column_stride == 1)
        memcpy(to, from.data, (size_t)(columns * size));
    else
        for (int64_t j = 0; j < columns; j++)
            memcpy(to + j * size, (const char *)from.data + j * from.column_stride * size,
                   (size_t)size);
    if (columns < width)
        memset(to + columns * size, 0, (size_t)((width - columns) * size));
}

void panels_pack(const StripKernel *kernel, void *panels, int64_t depth, Matrix from, Block block) {
    int64_t width = kernel->panel_width, size = (int64_t)dtype_size(matrix_dtype(from));
    for (int64_t j = 0; j < block.columns; j += width) {
        char *to = (char *)panels + ((block.column + j) * depth + block.row * width) * size;
        int64_t columns = MIN(block.columns - j, width);
        for (int64_t k = 0; k < block.rows; k++, to += width * size)
            if (size == sizeof(float))
                pack_row(to, matrix_from(from, k, j), columns, width, sizeof(float));
            else
                pack_row(to, matrix_from(from, k, j), columns, width, sizeof(uint16_t));
    }
}
