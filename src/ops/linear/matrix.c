#include "ops/linear/matrix.h"

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/product/blocked.h"

// Most fp32 products go to blocked_multiply(). The kernels here take thin ones, and other types.
// Summing DEPTH_STEP terms at a time keeps long sums accurate.
enum { DEPTH_STEP = 256, STRIP_ROWS = 8, STRIP_COLUMNS = 512, DOT_COLUMNS = 16 };

typedef void BlockKernel(const Product *product, Block block);

// ---- fp32, as dot products, where both factors are dense along the depth.

VECTORIZED static void add_dots(const Product *product, Block block) {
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
    VECTORIZED static void name(const Product *product, Block block) {                             \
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

// Without a kernel if the product is not for one of those above.
static Blocking choose_blocking(const Product *product) {
    enum { THIN = 4 };
    Blocking strips = {product, add_rows_f32, STRIP_ROWS, STRIP_COLUMNS};
    if (product->dtype != DTYPE_F32) {
        strips.add = product->dtype == DTYPE_F64       ? add_rows_f64
                     : dtype_size(product->dtype) == 4 ? add_rows_32
                                                       : add_rows_64;
        return strips;
    }
    if (matrix_dtype(product->a) != DTYPE_F32 || matrix_dtype(product->b) != DTYPE_F32)
        return (Blocking){0};
    // Copying a panel pays only if enough rows use it, and it is not mostly padding.
    bool few_rows = product->rows < THIN, few_columns = product->columns < THIN;
    if ((few_rows || few_columns) && product->a.column_stride == 1 && product->b.row_stride == 1)
        return (Blocking){product, add_dots, STRIP_ROWS, DOT_COLUMNS};
    return few_rows && product->b.column_stride == 1 ? strips : (Blocking){0};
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
        Block block = {.row = task / across * blocking->block_rows,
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

void matrix_multiply(const Product *product) {
    Blocking blocking = choose_blocking(product);
    if (!blocking.add) {
        blocked_multiply(&(BlockedProduct){best_strip_kernel(), *product});
        return;
    }
    int64_t tasks = blocks_in(product->rows, blocking.block_rows) *
                    blocks_in(product->columns, blocking.block_columns);
    int64_t work = product_work(product->rows, product->columns, product->depth);
    parallel_for(tasks, grain_for(work / MAX(tasks, 1)), multiply_blocks, &blocking);
}

// ---- Stacks of products.

typedef struct {
    const Product *first;
    const Batch *batch;
} Stack;

static const void *element_at(Matrix matrix, DType dtype, int64_t offset) {
    return (const char *)matrix.data +
           offset * (int64_t)dtype_size(matrix.dtype ? matrix.dtype : dtype);
}

static void multiply_stack(void *context, int64_t begin, int64_t end) {
    const Stack *stack = context;
    const Batch *batch = stack->batch;
    int64_t size = (int64_t)dtype_size(stack->first->dtype);
    for (int64_t item = begin; item < end; item++) {
        int64_t a_offset = 0, b_offset = 0, rest = item;
        for (int axis = batch->shape.rank - 1; axis >= 0; axis--) {
            int64_t index = rest % batch->shape.dims[axis];
            rest /= batch->shape.dims[axis];
            a_offset += index * batch->a_strides[axis];
            b_offset += index * batch->b_strides[axis];
        }
        Product product = *stack->first;
        product.a.data = element_at(product.a, product.dtype, a_offset);
        product.b.data = element_at(product.b, product.dtype, b_offset);
        product.c = (char *)product.c + item * product.rows * product.c_stride * size;
        matrix_multiply(&product);
    }
}

void matrix_multiply_batch(const Product *first, const Batch *batch) {
    Stack stack = {first, batch};
    int64_t count = shape_count(&batch->shape);
    if (count < 2 * (int64_t)parallel_threads())
        multiply_stack(&stack, 0, count);
    else
        parallel_for(count, grain_for(product_work(first->rows, first->columns, first->depth)),
                     multiply_stack, &stack);
}
