#include "runtime/cpu/narrow.h"

#include "base/parallel.h"
#include "ops/floats.h"
#include "runtime/cpu/blocked.h"

enum { MOST_ROWS = 8, PIECE = 64, LEAST_DEPTH = 32 };

typedef struct {
    const StripKernel *kernel;
    Product product; // of few rows, whose a is dense fp32
    bool is_turned;  // so it gives the transpose of the result
    const Epilogue *epilogue;
} Narrow;

static void multiply_pieces(void *context, int64_t begin, int64_t end) {
    const Narrow *job = context;
    int64_t rows = job->product.rows, width = job->product.columns;
    float sums[MOST_ROWS * PIECE], turned[PIECE * MOST_ROWS];
    for (int64_t column = begin * PIECE; column < MIN(end * PIECE, width); column += PIECE) {
        int64_t columns = MIN(width - column, PIECE);
        job->kernel->multiply_thin(&(Product){DTYPE_F32, rows, columns, job->product.depth,
                                              job->product.a,
                                              matrix_from(job->product.b, 0, column), sums, PIECE});
        if (job->is_turned) {
            job->kernel->copy(turned, rows, matrix_by_columns(sums, PIECE), columns, rows);
            epilogue_finish(job->epilogue, turned, column * rows, columns * rows);
        }
        for (int64_t i = 0; !job->is_turned && i < rows; i++)
            epilogue_finish(job->epilogue, sums + i * PIECE, i * width + column, columns);
    }
}

bool multiply_if_narrow(const StripKernel *kernel, const Product *product,
                        const Epilogue *epilogue) {
    Narrow job = {kernel, *product, product->columns < product->rows, epilogue};
    Product *few = &job.product;
    if (job.is_turned)
        *few = (Product){DTYPE_F32,
                         product->columns,
                         product->rows,
                         product->depth,
                         matrix_transposed(product->b),
                         matrix_transposed(product->a)};
    if (few->rows > MOST_ROWS || few->columns < PIECE || few->depth < LEAST_DEPTH ||
        !dtype_in(few->b.dtype, HALVES) || (few->b.row_stride != 1 && few->b.column_stride != 1))
        return false;
    int64_t stride = (divide_up(few->depth, 16) | 1) * 16; // spreads the rows over the cache's sets
    float *a = floats_new(epilogue->call->scratch, few->rows * stride);
    kernel->copy(a, stride, few->a, few->rows, few->depth);
    few->a = matrix_by_rows(a, stride);
    parallel_for(divide_up(few->columns, PIECE),
                 grain_for(product_work(few->rows, PIECE, few->depth)), multiply_pieces, &job);
    return true;
}
