// A task takes a block of the result. Within it, a block of a stays in the second-level
// cache while the panels of b pass through the first, one at a time.
#include "runtime/cpu/blocked.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/parallel.h"
#include "base/vectorize.h"

// A block of a that is copied is shallower, and so many sums wait to be rounded, to stay in cache.
enum { BLOCK_ROWS = 144, BLOCK_DEPTH = 384, COPIED_DEPTH = 256, ROUNDED_COLUMNS = 512 };
// Where b is copied too, that is done for each block, so those are taller.
enum { TALL_ROWS = 2 * BLOCK_ROWS };
// Copied rows lie an odd number of cache lines apart, so that they spread over the cache's sets.
enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };
_Static_assert(LINE_FLOATS % MOST_CODES_PER_WORD == 0, "a step of the depth starts a word");

typedef struct {
    _Alignas(BUFFER_ALIGNMENT) float a[TALL_ROWS * (COPIED_DEPTH + LINE_FLOATS)];
    float panel[BLOCK_DEPTH * WIDEST_PANEL];
    float narrow[TALL_ROWS * WIDEST_PANEL];
    float sums[TALL_ROWS * (ROUNDED_COLUMNS + LINE_FLOATS)];
} Buffers;

// They are too large for a small stack, and products are too many to allocate them each time.
static pthread_key_t buffers_key;
static int buffers_key_error;

static void make_buffers_key(void) {
    buffers_key_error = pthread_key_create(&buffers_key, free);
}

static Buffers *thread_buffers(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_buffers_key);
    if (buffers_key_error)
        fail_no_memory();
    Buffers *buffers = pthread_getspecific(buffers_key);
    if (buffers)
        return buffers;
    buffers = aligned_alloc(BUFFER_ALIGNMENT, sizeof *buffers);
    if (!buffers || pthread_setspecific(buffers_key, buffers)) {
        free(buffers);
        fail_no_memory();
    }
    return buffers;
}

// The epilogue, in the part that the strips do in their registers and the rest.
typedef struct {
    BlockedProduct blocked; // its c is null if the sums wait to be rounded
    Finish finish;
    Epilogue rest;
} Gemm;

static bool reads_a_in_place(const BlockedProduct *blocked) {
    Matrix a = blocked->product.a;
    return !blocked->read_a && matrix_dtype(a) == DTYPE_F32 && a.column_stride == 1;
}

static void load_a(const BlockedProduct *blocked, MatrixBlock block, Buffers *buffers,
                   Strip *strip) {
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

static void load_panel(const BlockedProduct *blocked, MatrixBlock block, Buffers *buffers,
                       Strip *strip) {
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

static bool decodes_in_registers(const BlockedProduct *blocked) {
    return blocked->product.rows <= MOST_DECODING_ROWS && !blocked->codes->rounded_to;
}

static void load_codes(const BlockedProduct *blocked, const CodePanel *panel, int64_t k,
                       bool has_next, Buffers *buffers, Strip *strip) {
    if (decodes_in_registers(blocked)) {
        strip->codes = panel;
        strip->first_step = k;
        return;
    }
    blocked->kernel->dequantize(buffers->panel, panel, k, strip->depth);
    strip->panel = buffers->panel;
    strip->panel_type = DTYPE_F32;
    if (has_next)
        strip->upcoming[strip->upcoming_count++] =
            lines_of_codes(blocked->kernel, code_panel_at(panel, 1), k, strip->depth);
}

// Names the panel after the one at `k` and `column`, in the order of multiply_block().
static void announce_panel(const BlockedProduct *blocked, MatrixBlock block, int64_t k,
                           int64_t column, Strip *strip) {
    column += blocked->kernel->panel_width;
    if (column >= block.column + block.columns) {
        bool ends_block = k + strip->depth == blocked->product.depth;
        column = !ends_block ? block.column : column < blocked->product.columns ? column : 0;
        k = ends_block ? 0 : k + strip->depth;
    }
    Matrix next = panel_at(blocked, k, column);
    int64_t size = (int64_t)dtype_size(matrix_dtype(next));
    int64_t rows = MIN(strip->depth, blocked->product.depth - k), step = next.row_stride * size;
    int64_t columns = MIN(blocked->kernel->panel_width, blocked->product.columns - column);
    if (block.rows <= blocked->kernel->tile_rows)
        strip->next_panel = blocked->b_is_packed && rows == strip->depth ? next.data : NULL;
    else if (blocked->b_is_packed)
        strip->upcoming[strip->upcoming_count++] =
            (CacheLines){next.data, rows * step / CACHE_LINE, CACHE_LINE};
    else if (next.column_stride == 1)
        strip->upcoming[strip->upcoming_count++] =
            (CacheLines){next.data, rows, step, columns * size};
    else if (next.row_stride == 1)
        strip->upcoming[strip->upcoming_count++] =
            (CacheLines){next.data, columns, next.column_stride * size, rows * size};
}

// With small weights, it is the rows that must come from memory. Each strip of a block names its
// part of those of the next block.
static void announce_rows(const Gemm *gemm, MatrixBlock block, int64_t column, Strip *strip) {
    enum { MOST_ELEMENTS = 1 << 16 };
    const BlockedProduct *blocked = &gemm->blocked;
    const Product *product = &blocked->product;
    int64_t width = product->depth + product->columns,
            panels = panels_in(blocked->kernel, block.columns);
    if (block.columns != product->c_stride || strip->depth != product->depth ||
        block.rows * width > MOST_ELEMENTS || product->rows * width < CACHED_ELEMENTS)
        return;
    int64_t step = divide_up(block.rows, panels);
    int64_t row = block.row + block.rows + column / blocked->kernel->panel_width * step;
    int64_t rows = MIN(product->rows - row, step), at = row * product->c_stride;
    if (rows <= 0)
        return;
    CacheLines *next = &strip->upcoming[strip->upcoming_count];
    *next++ = lines_of((const float *)product->c + at, rows * product->columns);
    if (reads_a_in_place(blocked) && product->a.row_stride == product->depth)
        *next++ = lines_of(matrix_from(product->a, row, 0).data, rows * product->depth);
    if (gemm->finish.residual)
        *next++ = lines_of(gemm->finish.residual + at, rows * product->columns);
    strip->upcoming_count = (int)(next - strip->upcoming);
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

// Adds the terms from `k` to `k + depth` to the sums of a block of the result.
static void add_terms(const Gemm *gemm, MatrixBlock block, Matrix sums, int64_t k, int64_t depth,
                      Buffers *buffers) {
    const BlockedProduct *blocked = &gemm->blocked;
    const Product *product = &blocked->product;
    int64_t end = block.column + block.columns;
    Finish finish;
    CodePanel codes;
    Strip strip = {.rows = block.rows,
                   .depth = depth,
                   .c_stride = sums.row_stride,
                   .accumulate = product->accumulate || k > 0,
                   .finish = blocked->epilogue && k + depth == product->depth ? &finish : NULL};
    load_a(blocked, (MatrixBlock){block.row, block.rows, k, depth}, buffers, &strip);
    int64_t width = blocked->kernel->panel_width;
    for (int64_t column = block.column; column < end; column += width) {
        strip.c = (float *)sums.data + column - block.column;
        strip.upcoming_count = 0;
        announce_rows(gemm, block, column, &strip);
        if (blocked->codes) {
            codes = code_panel_at(blocked->codes, column / width);
            load_codes(blocked, &codes, k, column + width < end, buffers, &strip);
        } else {
            load_panel(blocked, (MatrixBlock){k, depth, column, MIN(end - column, width)}, buffers,
                       &strip);
            announce_panel(blocked, block, k, column, &strip);
        }
        if (strip.finish)
            finish = finish_from(gemm->finish, block.row * product->columns, column);
        strip.is_half_wide = !strip.codes && end - column <= width / 2;
        if (end - column >= (strip.is_half_wide ? width / 2 : width))
            blocked->kernel->multiply(&strip);
        else
            multiply_narrow(blocked->kernel, &strip, end - column, buffers);
    }
}

static void finish_block(const Gemm *gemm, MatrixBlock block, Matrix sums) {
    int64_t width = gemm->blocked.product.columns;
    int64_t runs = block.columns == width && sums.row_stride == width ? 1 : block.rows;
    for (int64_t i = 0; i < runs; i++)
        epilogue_finish(&gemm->rest, (float *)sums.data + i * sums.row_stride,
                        (block.row + i) * width + block.column, block.rows / runs * block.columns);
}

// A single tile of rows reuses nothing, and is fastest if it reads the panels in one sweep.
static int64_t depth_step(const BlockedProduct *blocked) {
    enum { LONGEST_SUM = 4096 }; // that fp32 adds accurately
    const Product *product = &blocked->product;
    bool sweeps = blocked->codes
                      ? decodes_in_registers(blocked)
                      : blocked->b_is_packed && product->rows <= blocked->kernel->tile_rows;
    int64_t limit = sweeps ? LONGEST_SUM : BLOCK_DEPTH;
    return even_step(product->depth, reads_a_in_place(blocked) ? limit : COPIED_DEPTH, LINE_FLOATS);
}

// Products with one result. Each but the first adds to it, and the last alone has the epilogue.
typedef struct {
    const Gemm *first, *last;
} Gemms;

static void multiply_block(Gemms gemms, MatrixBlock block, Buffers *buffers) {
    const Product *product = &gemms.last->blocked.product;
    Matrix sums =
        product->c
            ? matrix_from(matrix_by_rows(product->c, product->c_stride), block.row, block.column)
            : matrix_by_rows(buffers->sums,
                             (divide_up(block.columns, LINE_FLOATS) | 1) * LINE_FLOATS);
    for (const Gemm *gemm = gemms.first; gemm <= gemms.last; gemm++) {
        int64_t depth = gemm->blocked.product.depth, step = depth_step(&gemm->blocked), k = 0;
        do {
            add_terms(gemm, block, sums, k, MIN(depth - k, step), buffers);
            k += step;
        } while (k < depth);
    }
    if (!product->c || gemms.last->rest.residual || gemms.last->rest.activation)
        finish_block(gemms.last, block, sums);
}

// ---- Cutting the result into blocks

typedef struct {
    const Gemm *gemm;      // the one that the cuts are chosen for
    int64_t tiles, panels; // in all
    int64_t down, across;  // blocks
    Gemms gemms;
} Grid;

// Each block loads its rows of a and its columns of b. This is the time that all that takes, as a
// share of the multiplying, by rough costs in multiplications.
static double loading_share(const Grid *grid) {
    enum { IN_PLACE = 1, WIDENED = 4, COPIED = 10 };
    const BlockedProduct *blocked = &grid->gemm->blocked;
    int a_cost = reads_a_in_place(blocked) ? IN_PLACE : COPIED;
    int packed_cost = blocked->kernel->widens_for_free && !blocked->codes ? IN_PLACE : WIDENED;
    int b_cost = blocked->b_is_packed ? packed_cost : COPIED;
    return (double)(a_cost * grid->across) / (double)blocked->product.columns +
           (double)(b_cost * grid->down) / (double)blocked->product.rows;
}

// Cuts each block into so many along the cheaper axis. Returns false if neither is long enough.
static bool refine(Grid *grid, int64_t factor) {
    Grid taller = *grid, wider = *grid;
    taller.down *= factor;
    wider.across *= factor;
    bool can_widen = wider.across <= grid->panels;
    if (taller.down <= grid->tiles &&
        !(can_widen && loading_share(&wider) < loading_share(&taller)))
        *grid = taller;
    else if (can_widen)
        *grid = wider;
    return can_widen || taller.down <= grid->tiles;
}

// Every worker needs as many blocks as the others. More let them even out their speeds.
static Grid choose_grid(const Gemm *gemm, int workers) {
    const BlockedProduct *blocked = &gemm->blocked;
    enum { BLOCKS_PER_WORKER = 8 };
    const double affordable = 0.015; // for one more halving
    const Product *product = &blocked->product;
    bool copies_both = !blocked->b_is_packed && !reads_a_in_place(blocked);
    Grid grid = {gemm, divide_up(product->rows, blocked->kernel->tile_rows),
                 panels_in(blocked->kernel, product->columns),
                 divide_up(product->rows, copies_both ? TALL_ROWS : BLOCK_ROWS),
                 product->c ? 1 : divide_up(product->columns, ROUNDED_COLUMNS)};
    int64_t enough = workers > 1 ? (int64_t)workers * BLOCKS_PER_WORKER : 1;
    if (grid.down * grid.across < enough) {
        Grid taller = grid;
        taller.down = divide_up(grid.down, workers) * workers;
        bool evens_rows = taller.down <= grid.tiles && product->rows >= product->columns;
        grid = evens_rows ? taller : grid;
        int64_t even_across = divide_up(grid.across, workers) * workers;
        if (grid.down * grid.across % workers != 0 && grid.across > 1 && even_across <= grid.panels)
            grid.across = even_across;
        if (grid.down * grid.across % workers != 0)
            refine(&grid, workers);
    }
    for (Grid finer = grid; grid.down * grid.across < enough && refine(&finer, 2); grid = finer)
        if (grid.down * grid.across >= workers &&
            loading_share(&finer) > loading_share(&grid) + affordable)
            break;
    return grid;
}

// Where piece `i` of `pieces` begins, among `count` elements that go in whole units.
static int64_t piece_start(int64_t i, int64_t pieces, int64_t count, int64_t unit) {
    return MIN(i * divide_up(count, unit) / pieces * unit, count);
}

static void run_block(void *context, int worker, int64_t task) {
    (void)worker;
    const Grid *grid = context;
    const BlockedProduct *blocked = &grid->gemm->blocked;
    int64_t i = task / grid->across, rows = blocked->product.rows,
            height = blocked->kernel->tile_rows;
    int64_t j = task % grid->across, columns = blocked->product.columns,
            width = blocked->kernel->panel_width;
    int64_t top = piece_start(i, grid->down, rows, height),
            left = piece_start(j, grid->across, columns, width);
    multiply_block(grid->gemms,
                   (MatrixBlock){top, piece_start(i + 1, grid->down, rows, height) - top, left,
                                 piece_start(j + 1, grid->across, columns, width) - left},
                   thread_buffers());
}

static Gemm gemm_of(const BlockedProduct *blocked) {
    Gemm gemm = {*blocked};
    if (!blocked->epilogue)
        return gemm;
    Epilogue first = gemm.rest = *blocked->epilogue;
    bool is_fp32 = first.result.dtype == DTYPE_F32;
    gemm.blocked.product.c = is_fp32 ? first.result.data : NULL;
    gemm.blocked.product.c_stride = is_fp32 ? blocked->product.columns : 0;
    // A strip adds only a residual that lies like its sums.
    Epilogue *skipping =
        first.residual && !(is_fp32 && first.residual->dtype == DTYPE_F32) ? &first : &gemm.rest;
    skipping->residual = NULL;
    skipping->low = -INFINITY;
    skipping->high = INFINITY;
    gemm.rest.scale = gemm.rest.bias = NULL;
    gemm.finish = finish_of(&first);
    return gemm;
}

static void run_gemms(Gemms gemms) {
    const Gemm *deepest = gemms.first;
    int64_t depth = 0;
    for (const Gemm *gemm = gemms.first; gemm <= gemms.last; gemm++) {
        depth += gemm->blocked.product.depth;
        deepest = gemm->blocked.product.depth > deepest->blocked.product.depth ? gemm : deepest;
    }
    const BlockedProduct *blocked = &deepest->blocked;
    const Product *product = &blocked->product;
    if (product->rows == 0 || product->columns == 0)
        return;
    enum { ROWS_PER_FETCH = 4 }; // that take as long as a weight does to come from memory
    int64_t rows = blocked->b_is_packed ? MAX(product->rows, ROWS_PER_FETCH) : product->rows;
    Workers workers = parallel_workers(product_work(rows, product->columns, depth), 1);
    Grid grid = choose_grid(deepest, workers.count);
    grid.gemms = gemms;
    parallel_tasks(grid.down * grid.across, workers, run_block, &grid);
}

void blocked_multiply(const BlockedProduct *blocked) {
    Gemm gemm = gemm_of(blocked);
    run_gemms((Gemms){&gemm, &gemm});
}

void blocked_multiply_sum(const StripKernel *kernel, const ProductSumTask *task) {
    Gemm gemms[MOST_TERMS] = {0};
    for (int i = 0; i < task->count; i++) {
        gemms[i] =
            gemm_of(&(BlockedProduct){kernel, task->products[i], .epilogue = &task->epilogue});
        gemms[i].blocked.product.accumulate = i > 0;
        gemms[i].blocked.epilogue = i + 1 == task->count ? &task->epilogue : NULL;
    }
    run_gemms((Gemms){gemms, gemms + task->count - 1});
}
