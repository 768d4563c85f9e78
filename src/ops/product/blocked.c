// Each thread takes a rectangle of the result. Within it, a block of a stays in the second-level
// cache while the panels of b pass through the first, one at a time.
#include "ops/product/blocked.h"

#include <string.h>

#include "base/arena.h"
#include "base/parallel.h"
#include "base/vectorize.h"

// A block of a that is copied is shallower, to spare the stack.
enum { BLOCK_ROWS = 144, BLOCK_DEPTH = 384, COPIED_DEPTH = 256 };
// Copied rows lie an odd number of cache lines apart, so that they spread over the cache's sets.
enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };

typedef struct {
    _Alignas(BUFFER_ALIGNMENT) float a[BLOCK_ROWS * (COPIED_DEPTH + LINE_FLOATS)];
    float panel[BLOCK_DEPTH * WIDEST_PANEL];
    float narrow[BLOCK_ROWS * WIDEST_PANEL];
} Buffers;

static int64_t divide_up(int64_t count, int64_t step) {
    return (count + step - 1) / step;
}

// The step, a multiple of `unit`, that covers `count` in the fewest even pieces of at most `limit`.
static int64_t even_step(int64_t count, int64_t limit, int64_t unit) {
    return divide_up(divide_up(count, MAX(divide_up(count, limit), 1)), unit) * unit;
}

static bool reads_a_in_place(const BlockedProduct *blocked) {
    Matrix a = blocked->product.a;
    return !blocked->read_a && matrix_dtype(a) == DTYPE_F32 && a.column_stride == 1;
}

static void load_a(const BlockedProduct *blocked, Block block, Buffers *buffers, Strip *strip) {
    Matrix a = blocked->product.a;
    if (reads_a_in_place(blocked)) {
        strip->a = matrix_from(a, block.row, block.column).data;
        strip->a_stride = a.row_stride;
        return;
    }
    strip->a = buffers->a;
    strip->a_stride = (divide_up(block.columns, LINE_FLOATS) | 1) * LINE_FLOATS;
    if (blocked->read_a)
        blocked->read_a(blocked->context, block, buffers->a, strip->a_stride);
    else
        blocked->kernel->copy(buffers->a, strip->a_stride, matrix_from(a, block.row, block.column),
                              block.rows, block.columns);
}

// What lies from this element of b on, as far as its panel goes.
static Matrix panel_at(const BlockedProduct *blocked, int64_t row, int64_t column) {
    if (!blocked->b_is_packed)
        return matrix_from(blocked->product.b, row, column);
    int64_t width = blocked->kernel->panel_width;
    Matrix panels = {blocked->product.b.data, width, 1, blocked->product.b.dtype};
    return matrix_from(panels, column / width * blocked->product.depth + row, 0);
}

static void load_panel(const BlockedProduct *blocked, Block block, Buffers *buffers, Strip *strip) {
    enum { TILES_WORTH_WIDENING = 4 };
    const StripKernel *kernel = blocked->kernel;
    Matrix from = panel_at(blocked, block.row, block.column);
    bool widens_first = matrix_dtype(from) != DTYPE_F32 && !kernel->widens_for_free &&
                        strip->rows >= TILES_WORTH_WIDENING * kernel->tile_rows;
    if (blocked->b_is_packed && !widens_first) {
        strip->panel = from.data;
        strip->panel_type = matrix_dtype(from);
        return;
    }
    if (block.columns < kernel->panel_width)
        memset(buffers->panel, 0, (size_t)(block.rows * kernel->panel_width) * sizeof(float));
    kernel->copy(buffers->panel, kernel->panel_width, from, block.rows, block.columns);
    strip->panel = buffers->panel;
    strip->panel_type = DTYPE_F32;
}

// Names the panel after the one at `k` and `column`, in the order of multiply_block().
static void announce_next(const BlockedProduct *blocked, Block block, int64_t k, int64_t column,
                          Strip *strip) {
    column += blocked->kernel->panel_width;
    if (column >= block.column + block.columns) {
        column = block.column;
        k = k + strip->depth < blocked->product.depth ? k + strip->depth : 0;
    }
    Matrix next = panel_at(blocked, k, column);
    int64_t size = (int64_t)dtype_size(matrix_dtype(next));
    int64_t rows = MIN(strip->depth, blocked->product.depth - k), step = next.row_stride * size;
    // Where its columns are contiguous instead, the CPU foresees them by itself.
    if (next.column_stride == 1)
        strip->upcoming = blocked->b_is_packed
                              ? (CacheLines){next.data, rows * step / CACHE_LINE, CACHE_LINE}
                              : (CacheLines){next.data, rows, step};
}

// For the last panel, where the result has fewer columns: the kernel fills a whole one aside.
VECTORIZED static void multiply_narrow(const StripKernel *kernel, const Strip *strip,
                                       int64_t columns, Buffers *buffers) {
    Strip whole = *strip;
    whole.c = buffers->narrow;
    whole.c_stride = kernel->panel_width;
    whole.accumulate = false;
    whole.finish = NULL;
    kernel->multiply(&whole);
    for (int64_t i = 0; i < strip->rows; i++) {
        float *sums = whole.c + i * whole.c_stride, *c = strip->c + i * strip->c_stride;
        for (int64_t j = 0; j < columns; j++)
            c[j] = strip->accumulate ? sums[j] + c[j] : sums[j];
        if (strip->finish)
            finish_row(finish_from(*strip->finish, i * strip->c_stride, 0), c, columns);
    }
}

// Adds the terms from `k` to `k + depth` to a block of the result.
static void add_terms(const BlockedProduct *blocked, Block block, int64_t k, int64_t depth,
                      Buffers *buffers) {
    const Product *product = &blocked->product;
    int64_t row_at = block.row * product->c_stride, end = block.column + block.columns;
    Finish finish;
    Strip strip = {.rows = block.rows,
                   .depth = depth,
                   .c_stride = product->c_stride,
                   .accumulate = product->accumulate || k > 0,
                   .finish = blocked->finish && k + depth == product->depth ? &finish : NULL};
    load_a(blocked, (Block){block.row, block.rows, k, depth}, buffers, &strip);
    int64_t width = blocked->kernel->panel_width;
    for (int64_t column = block.column; column < end; column += width) {
        strip.c = (float *)product->c + row_at + column;
        load_panel(blocked, (Block){k, depth, column, MIN(end - column, width)}, buffers, &strip);
        if (block.rows > blocked->kernel->tile_rows)
            announce_next(blocked, block, k, column, &strip);
        if (strip.finish)
            finish = finish_from(*blocked->finish, row_at, column);
        if (end - column >= width)
            blocked->kernel->multiply(&strip);
        else
            multiply_narrow(blocked->kernel, &strip, end - column, buffers);
    }
}

static void revise_block(const BlockedProduct *blocked, Block block) {
    int64_t stride = blocked->product.c_stride;
    float *first = (float *)blocked->product.c + block.row * stride + block.column;
    if (block.columns == stride)
        blocked->revise(blocked->context, first, block.rows * stride);
    else
        for (int64_t i = 0; i < block.rows; i++)
            blocked->revise(blocked->context, first + i * stride, block.columns);
}

// A single tile of rows reuses nothing, and is fastest if it reads the panels in one sweep.
static int64_t depth_step(const BlockedProduct *blocked) {
    enum { LONGEST_SUM = 4096 }; // that fp32 adds accurately
    const Product *product = &blocked->product;
    bool sweeps = blocked->b_is_packed && product->rows <= blocked->kernel->tile_rows;
    int64_t limit = sweeps ? LONGEST_SUM : BLOCK_DEPTH;
    return even_step(product->depth, reads_a_in_place(blocked) ? limit : COPIED_DEPTH, LINE_FLOATS);
}

static void multiply_block(const BlockedProduct *blocked, Block block, Buffers *buffers) {
    int64_t depth = blocked->product.depth, step = depth_step(blocked), k = 0;
    do {
        add_terms(blocked, block, k, MIN(depth - k, step), buffers);
        k += step;
    } while (k < depth);
    if (blocked->revise)
        revise_block(blocked, block);
}

// ---- Sharing the result among threads

typedef struct {
    const BlockedProduct *blocked;
    int64_t tiles, panels; // in all
    int64_t down, across;  // shares
} Sharing;

// A share costs its multiplications, and the loading of its rows and columns.
static double share_cost(const Sharing *sharing) {
    enum { LOADING = 2 }; // in multiplications by a vector
    const StripKernel *kernel = sharing->blocked->kernel;
    double rows = (double)(divide_up(sharing->tiles, sharing->down) * kernel->tile_rows);
    double columns = (double)(divide_up(sharing->panels, sharing->across) * kernel->panel_width);
    return rows * columns + LOADING * (rows + columns);
}

static Sharing choose_sharing(const BlockedProduct *blocked) {
    const Product *product = &blocked->product;
    int64_t tiles = divide_up(product->rows, blocked->kernel->tile_rows);
    int64_t panels = panels_in(blocked->kernel, product->columns);
    int64_t work = product_work(product->rows, product->columns, product->depth);
    int64_t threads = MIN(work / grain_for(1), parallel_threads_available());
    Sharing best = {blocked, tiles, panels, 1, 1};
    for (int64_t down = 1; down <= MIN(threads, tiles); down++) {
        Sharing sharing = {blocked, tiles, panels, down, MIN(threads / down, panels)};
        if (share_cost(&sharing) < share_cost(&best))
            best = sharing;
    }
    return best;
}

static void multiply_shares(void *context, int64_t begin, int64_t end) {
    const Sharing *sharing = context;
    const BlockedProduct *blocked = sharing->blocked;
    int64_t tile_rows = blocked->kernel->tile_rows, width = blocked->kernel->panel_width;
    Buffers buffers;
    for (int64_t share = begin; share < end; share++) {
        int64_t i = share / sharing->across, j = share % sharing->across;
        int64_t top = i * sharing->tiles / sharing->down * tile_rows;
        int64_t bottom =
            MIN((i + 1) * sharing->tiles / sharing->down * tile_rows, blocked->product.rows);
        int64_t left = j * sharing->panels / sharing->across * width;
        int64_t right =
            MIN((j + 1) * sharing->panels / sharing->across * width, blocked->product.columns);
        int64_t step = even_step(bottom - top, BLOCK_ROWS, tile_rows);
        for (int64_t row = top; row < bottom; row += step)
            multiply_block(blocked, (Block){row, MIN(bottom - row, step), left, right - left},
                           &buffers);
    }
}

void blocked_multiply(const BlockedProduct *blocked) {
    Sharing sharing = choose_sharing(blocked);
    parallel_for(sharing.down * sharing.across, 1, multiply_shares, &sharing);
}
