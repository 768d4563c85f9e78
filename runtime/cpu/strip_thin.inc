// multiply_thin(), as a part of strip.inc. Nothing is packed, as each element of b is used only a few
// times. So b comes from memory, and the first tile of rows fetches it ahead.

enum { THIN_ROWS = 3, THIN_WIDTH = 4, THIN_COLUMNS = THIN_WIDTH * LANES, LINES_AHEAD = 16 };

typedef Vector ThinSums[THIN_ROWS][THIN_WIDTH];
typedef float Quad __attribute__((vector_size(4 * sizeof(float))));

#define FOR_THIN_SUMS(rows, width)                                                                 \
    UNROLLED for (int64_t i = 0; i < (rows); i++) UNROLLED for (int64_t j = 0; j < (width); j++)

PART float element_of(const void *data, DType type, int64_t at) {
    return type == DTYPE_F32 ? ((const float *)data)[at]
                             : half_to_float(half_format(type), ((const uint16_t *)data)[at]);
}

// Of a row or a column of b. The address may lie past its end, so it is computed as a number.
PART void fetch_line(const void *data, DType type, int64_t first, int64_t count) {
    int64_t size = type == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    for (int64_t at = first * size; at < (first + count) * size; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)data + (uintptr_t)at)); // NOLINT
}

// ---- Where b is dense along the depth, the sums are dot products.

PART Quad folded(Vector vector) {
    union {
        Vector whole;
        Quad quads[LANES / 4];
    } parts = {vector};
    UNROLLED for (int i = 1; i < LANES / 4; i++) parts.quads[0] += parts.quads[i];
    return parts.quads[0];
}

PART Quad neighbours_added(Quad a, Quad b) {
    return (Quad){a[0], a[2], b[0], b[2]} + (Quad){a[1], a[3], b[1], b[3]};
}

PART void add_dots(const Product *product, DType type, int64_t row, int rows, int64_t column,
                   int width) {
    const float *a = (const float *)product->a.data + row * product->a.row_stride;
    const void *b = product->b.data;
    int64_t stride = product->b.column_stride, depth = product->depth, k = 0;
    ThinSums sums;
    FOR_THIN_SUMS(rows, THIN_WIDTH) sums[i][j] = splat(0);
    for (int64_t j = 0; row == 0 && j < width; j++)
        fetch_line(b, type, (column + j + LINES_AHEAD) * stride, depth);
    for (; k + LANES <= depth; k += LANES)
        UNROLLED for (int64_t j = 0; j < width; j++) {
            Vector factor = load_panel(b, type, (column + j) * stride + k);
            UNROLLED for (int64_t i = 0; i < rows; i++) sums[i][j] =
                multiply_add(load(a + i * product->a.row_stride + k), factor, sums[i][j]);
        }
    UNROLLED for (int64_t i = 0; i < rows; i++) {
        Quad totals = neighbours_added(neighbours_added(folded(sums[i][0]), folded(sums[i][1])),
                                       neighbours_added(folded(sums[i][2]), folded(sums[i][3])));
        float *c = (float *)product->c + (row + i) * product->c_stride + column;
        Quad earlier = {0};
        if (product->accumulate)
            memcpy(&earlier, c, (size_t)width * sizeof *c);
        totals += earlier;
        memcpy(c, &totals, (size_t)width * sizeof *c);
    }
}

PART void multiply_by_dots(const Product *product, DType type, int64_t row, int rows) {
    int64_t column = 0;
    for (; column + THIN_WIDTH <= product->columns; column += THIN_WIDTH)
        add_dots(product, type, row, rows, column, THIN_WIDTH);
    for (; column < product->columns; column++)
        add_dots(product, type, row, rows, column, 1);
}

// ---- Otherwise they are sums of b's rows.

PART void add_rows(const Product *product, DType type, int64_t row, int rows, int64_t column,
                   int width) {
    const float *a = (const float *)product->a.data + row * product->a.row_stride;
    const void *b = product->b.data;
    int64_t stride = product->b.row_stride;
    ThinSums sums;
    FOR_THIN_SUMS(rows, width) sums[i][j] = splat(0);
    for (int64_t k = 0; k < product->depth; k++) {
        if (row + column == 0)
            fetch_line(b, type, (k + LINES_AHEAD) * stride, product->columns);
        UNROLLED for (int64_t j = 0; j < width; j++) {
            Vector factor = load_panel(b, type, k * stride + column + j * LANES);
            UNROLLED for (int64_t i = 0; i < rows; i++) sums[i][j] =
                multiply_add(splat(a[i * product->a.row_stride + k]), factor, sums[i][j]);
        }
    }
    float *c = (float *)product->c + row * product->c_stride + column;
    FOR_THIN_SUMS(rows, width) {
        float *to = c + i * product->c_stride + j * LANES;
        if (product->accumulate)
            sums[i][j] += load(to);
        store(to, sums[i][j]);
    }
}

PART void multiply_by_rows(const Product *product, DType type, int64_t row, int rows) {
    int64_t column = 0;
    for (; column + THIN_COLUMNS <= product->columns; column += THIN_COLUMNS)
        add_rows(product, type, row, rows, column, THIN_WIDTH);
    for (; column + LANES <= product->columns; column += LANES)
        add_rows(product, type, row, rows, column, 1);
}

// ---- The product

// The terms that fill no vector: those from this step of the depth on, in these columns.
TARGET static void add_rest(const Product *product, int64_t step, int64_t column, bool accumulates) {
    Matrix a = product->a, b = product->b;
    for (int64_t i = 0; step < product->depth && i < product->rows; i++)
        for (int64_t j = column; j < product->columns; j++) {
            float sum = 0, *c = (float *)product->c + i * product->c_stride + j;
            for (int64_t k = step; k < product->depth; k++)
                sum += ((const float *)a.data)[i * a.row_stride + k] *
                       element_of(b.data, matrix_dtype(b), k * b.row_stride + j * b.column_stride);
            *c = accumulates ? *c + sum : sum;
        }
}

PART void multiply_thin_tile(const Product *product, DType type, int64_t row, int rows) {
    if (product->b.row_stride == 1)
        multiply_by_dots(product, type, row, rows);
    else
        multiply_by_rows(product, type, row, rows);
}

PART void multiply_thin_as(const Product *product, DType type) {
    for (int64_t row = 0; row < product->rows;) {
        int64_t left = product->rows - row, rows = left == THIN_ROWS + 1 ? 2 : MIN(left, THIN_ROWS);
        if (rows == THIN_ROWS)
            multiply_thin_tile(product, type, row, THIN_ROWS);
        else if (rows == 2)
            multiply_thin_tile(product, type, row, 2);
        else
            multiply_thin_tile(product, type, row, 1);
        row += rows;
    }
}

TARGET static void multiply_thin_piece(const Product *given) {
    const Product product = *given; // a copy, which no store can alias
    if (product.b.dtype == DTYPE_F16)
        multiply_thin_as(&product, DTYPE_F16);
    else if (product.b.dtype == DTYPE_BF16)
        multiply_thin_as(&product, DTYPE_BF16);
    else
        multiply_thin_as(&product, DTYPE_F32);
    if (product.b.row_stride == 1)
        add_rest(given, product.depth / LANES * LANES, 0, true);
    else
        add_rest(given, 0, product.columns / LANES * LANES, product.accumulate);
}

// A piece of b stays in the cache for all its tiles, and short sums stay accurate.
static void multiply_thin(const Product *product) {
    enum { PIECE = 256 };
    for (int64_t j = 0; j < product->columns; j += PIECE)
        for (int64_t k = 0; k < product->depth; k += PIECE)
            multiply_thin_piece(&(Product){DTYPE_F32, product->rows, MIN(product->columns - j, PIECE),
                                           MIN(product->depth - k, PIECE), matrix_from(product->a, 0, k),
                                           matrix_from(product->b, k, j), (float *)product->c + j,
                                           product->c_stride, product->accumulate || k > 0});
}
