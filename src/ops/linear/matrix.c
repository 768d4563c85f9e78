#include "ops/linear/matrix.h"

#include "base/parallel.h"
#include "base/vectorize.h"

// Summing DEPTH_STEP terms at a time keeps long sums accurate.
enum { DEPTH_STEP = 256, STRIP_ROWS = 8, STRIP_COLUMNS = 512, DOT_COLUMNS = 16 };

typedef void BlockKernel(const Product *product, MatrixBlock block);

// ---- fp32, as dot products, where both factors are dense along the depth.

VECTORIZED static void add_dots(const Product *product, MatrixBlock block) {
    enum { DOT_STEP = 32 * DEPTH_STEP }; // shared among the lanes of a vector
    int64_t depth = product->depth;
    for (int64_t j = block.column; j < block.column + block.columns; j++) {
        const float *b = (const float *)product->b.data + j * product->b.column_stride;
        for (int64_t i = block.row; i < block.row + block.rows; i++) {
            const float *a = (const float *)product->a.data + i * product->a.row_stride;
            float sum = 0;
            for (int64_t first = 0; first < depth; first += DOT_STEP) {
                int64_t end = MIN(depth, first + DOT_STEP);
                float part = 0;
#pragma omp simd reduction(+ : part)
                for (int64_t k = first; k < end; k++)
                    part += a[k] * b[k];
                sum += part;
            }
            ((float *)product->c)[i * product->c_stride + j] += sum;
        }
    }
}

// ---- Any type, a row at a time.

#define DEFINE_ADD_ROWS(name, type)                                                                \
    VECTORIZED static void name(const Product *product, MatrixBlock block) {                       \
        typedef type Number;                                                                       \
        Matrix a = product->a, b = product->b;                                                     \
        for (int64_t i = block.row; i < block.row + block.rows; i++)                               \
            for (int64_t first = 0; first < product->depth; first += DEPTH_STEP) {                 \
                Number sums[STRIP_COLUMNS];                                                        \
                memset(sums, 0, (size_t)block.columns * sizeof *sums);                             \
                for (int64_t k = first; k < MIN(product->depth, first + DEPTH_STEP); k++) {        \
                    Number scale =                                                                 \
                        ((const Number *)a.data)[i * a.row_stride + k * a.column_stride];          \
                    const Number *row = (const Number *)b.data + k * b.row_stride +                \
                                        block.column * b.column_stride;                            \
                    for (int64_t j = 0; j < block.columns; j++)                                    \
                        sums[j] += scale * row[j * b.column_stride];                               \
                }                                                                                  \
                Number *c = (Number *)product->c + i * product->c_stride + block.column;           \
                for (int64_t j = 0; j < block.columns; j++)                                        \
                    c[j] += sums[j];                                                               \
            }                                                                                      \
    }

DEFINE_ADD_ROWS(add_rows_f32, float)
DEFINE_ADD_ROWS(add_rows_f64, double)
DEFINE_ADD_ROWS(add_rows_32, uint32_t)
DEFINE_ADD_ROWS(add_rows_64, uint64_t)

// ---- Cutting c into blocks.

typedef struct {
    const Product *product;
    BlockKernel *add;
    int64_t block_rows, block_columns;
} Blocking;

static bool has_dense_depth(const Product *product) {
    return product->a.column_stride == 1 && product->b.row_stride == 1;
}

static bool has_half_factor(const Product *product) {
    return dtype_in(product->a.dtype, HALVES) || dtype_in(product->b.dtype, HALVES);
}

bool product_is_thin(const Product *product) {
    enum { THIN = 4 };
    if (has_half_factor(product))
        return false;
    return has_dense_depth(product) ? MIN(product->rows, product->columns) < THIN
                                    : product->rows < THIN && product->b.column_stride == 1;
}

static Blocking choose_blocking(const Product *product) {
    if (product->dtype == DTYPE_F32 && has_dense_depth(product))
        return (Blocking){product, add_dots, STRIP_ROWS, DOT_COLUMNS};
    BlockKernel *add = product->dtype == DTYPE_F32       ? add_rows_f32
                       : product->dtype == DTYPE_F64     ? add_rows_f64
                       : dtype_size(product->dtype) == 4 ? add_rows_32
                                                         : add_rows_64;
    return (Blocking){product, add, STRIP_ROWS, STRIP_COLUMNS};
}

static int64_t blocks_in(int64_t count, int64_t block) {
    return (count + block - 1) / block;
}

static void multiply_blocks(void *context, int64_t begin, int64_t end) {
    const Blocking *blocking = context;
    const Product *product = blocking->product;
    int64_t across = blocks_in(product->columns, blocking->block_columns);
    size_t size = dtype_size(product->dtype);
    for (int64_t task = begin; task < end; task++) {
        MatrixBlock block = {.row = task / across * blocking->block_rows,
                             .column = task % across * blocking->block_columns};
        block.rows = MIN(product->rows - block.row, blocking->block_rows);
        block.columns = MIN(product->columns - block.column, blocking->block_columns);
        if (!product->accumulate)
            for (int64_t i = block.row; i < block.row + block.rows; i++)
                memset((char *)product->c + (size_t)(i * product->c_stride + block.column) * size,
                       0, (size_t)block.columns * size);
        blocking->add(product, block);
    }
}

static Matrix widened(Arena *arena, Matrix matrix, int64_t rows, int64_t columns) {
    View from = matrix_view(matrix, rows, columns);
    View to = view_dense(arena_buffer(arena, (size_t)(rows * columns), sizeof(float)), DTYPE_F32,
                         from.shape);
    view_copy(&to, &from);
    return matrix_by_rows(to.data, columns);
}

void matrix_multiply(const Multiplier *multiplier, const Product *product) {
    if (multiplier && product->dtype == DTYPE_F32 && product->rows > 0 && product->columns > 0 &&
        product->depth > 0) {
        multiplier->multiply(multiplier, product);
        return;
    }
    if (has_half_factor(product)) {
        Arena *arena = scratch_arena();
        Product wide = *product;
        wide.a = widened(arena, wide.a, wide.rows, wide.depth);
        wide.b = widened(arena, wide.b, wide.depth, wide.columns);
        matrix_multiply(NULL, &wide);
        arena_free(arena);
        return;
    }
    Blocking blocking = choose_blocking(product);
    int64_t tasks = blocks_in(product->rows, blocking.block_rows) *
                    blocks_in(product->columns, blocking.block_columns);
    int64_t work = product_work(product->rows, product->columns, product->depth);
    parallel_for(tasks, grain_for(work / MAX(tasks, 1)), multiply_blocks, &blocking);
}

// ---- Stacks of products.

typedef struct {
    const Product *first;
    const Batch *batch;
    ProductVisitor *visit;
    const void *context;
} Stack;

static const void *matrix_element(Matrix matrix, DType dtype, int64_t offset) {
    return (const char *)matrix.data +
           offset * (int64_t)dtype_size(matrix.dtype ? matrix.dtype : dtype);
}

static void multiply_stack(void *context, int64_t begin, int64_t end) {
    const Stack *stack = context;
    const Batch *batch = stack->batch;
    Arena *arena = scratch_arena();
    for (int64_t item = begin; item < end; item++, arena_reset(arena)) {
        int64_t a_offset = 0, b_offset = 0, rest = item;
        for (int axis = batch->shape.rank - 1; axis >= 0; axis--) {
            int64_t index = rest % batch->shape.dims[axis];
            rest /= batch->shape.dims[axis];
            a_offset += index * batch->a_strides[axis];
            b_offset += index * batch->b_strides[axis];
        }
        Product product = *stack->first;
        product.a.data = matrix_element(product.a, product.dtype, a_offset);
        product.b.data = matrix_element(product.b, product.dtype, b_offset);
        stack->visit(stack->context, &product, item, arena);
    }
    arena_free(arena);
}

void for_each_product(const Product *first, const Batch *batch, ProductVisitor *visit,
                      const void *context) {
    Stack stack = {first, batch, visit, context};
    int64_t count = shape_count(&batch->shape);
    if (count < 2 * (int64_t)parallel_threads())
        multiply_stack(&stack, 0, count);
    else
        parallel_for(count, grain_for(product_work(first->rows, first->columns, first->depth)),
                     multiply_stack, &stack);
}

static void multiply_item(const void *multiplier, const Product *product, int64_t item,
                          Arena *arena) {
    (void)arena;
    Product placed = *product;
    placed.c =
        (char *)placed.c + item * placed.rows * placed.c_stride * (int64_t)dtype_size(placed.dtype);
    matrix_multiply(multiplier, &placed);
}

void matrix_multiply_batch(const Multiplier *multiplier, const Product *first, const Batch *batch) {
    for_each_product(first, batch, multiply_item, multiplier);
}
