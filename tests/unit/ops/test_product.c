// The blocked product on every kernel that this CPU can run. All numbers are small integers, so
// the right result is exact in any order of summing, and in half types too.
#include <math.h>

#include "base/parallel.h"
#include "ops/product/blocked.h"
#include "support.h"

typedef struct {
    Arena *arena;
    uint64_t state;
} Dice;

static int64_t roll(Dice *dice, int64_t sides) {
    dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(dice->state >> 33) % sides;
}

static float *random_floats(Dice *dice, int64_t count) {
    float *floats = NEW_ARRAY(dice->arena, float, count + 1);
    for (int64_t i = 0; i < count; i++)
        floats[i] = (float)(roll(dice, 7) - 3);
    return floats;
}

// One matrix twice: as the product gets it, and in fp32.
typedef struct {
    Matrix held, plain;
} Factor;

static Factor random_factor(Dice *dice, int64_t rows, int64_t columns) {
    int64_t step = roll(dice, 6) ? 1 : 2, gap = roll(dice, 3);
    Matrix plain = roll(dice, 2) ? (Matrix){NULL, columns * step + gap, step}
                                 : (Matrix){NULL, step, rows * step + gap};
    int64_t count = (rows * step + gap) * (columns * step + gap);
    plain.data = random_floats(dice, count);
    Matrix held = plain;
    held.dtype = (DType[]){DTYPE_F32, DTYPE_F16, DTYPE_BF16}[roll(dice, 3)];
    void *data = arena_buffer(dice->arena, (size_t)count + 1, dtype_size(held.dtype));
    convert_elements(held.dtype, data, DTYPE_F32, plain.data, count);
    held.data = data;
    return (Factor){held, plain};
}

static float element(Matrix matrix, int64_t i, int64_t j) {
    return *(const float *)matrix_from(matrix, i, j).data;
}

static Matrix packed(Arena *arena, const StripKernel *kernel, const Product *product) {
    int64_t count = panels_in(kernel, product->columns) * kernel->panel_width * product->depth;
    void *panels = arena_buffer(arena, (size_t)count + 1, dtype_size(product->b.dtype));
    int64_t half = product->depth / 2;
    panels_pack(kernel, panels, product->depth, product->b, (Block){0, half, 0, product->columns});
    panels_pack(kernel, panels, product->depth, matrix_from(product->b, half, 0),
                (Block){half, product->depth - half, 0, product->columns});
    return (Matrix){panels, .dtype = product->b.dtype};
}

static void negate(const void *context, float *values, int64_t count) {
    (void)context;
    for (int64_t i = 0; i < count; i++)
        values[i] = -values[i];
}

static float finished(const Finish *finish, float sum, int64_t at, int64_t column) {
    sum *= finish->scale ? finish->scale[column] : 1;
    sum += finish->bias ? finish->bias[column] : 0;
    sum += finish->residual ? finish->residual[at] : 0;
    return fminf(fmaxf(sum, finish->low), finish->high);
}

static float *expected_result(Arena *arena, const BlockedProduct *blocked, Matrix a, Matrix b) {
    const Product *product = &blocked->product;
    float *c =
        arena_copy(arena, product->c, (size_t)(product->rows * product->c_stride), sizeof *c);
    for (int64_t i = 0; i < product->rows; i++)
        for (int64_t j = 0; j < product->columns; j++) {
            int64_t at = i * product->c_stride + j;
            float sum = product->accumulate ? c[at] : 0;
            for (int64_t k = 0; k < product->depth; k++)
                sum += element(a, i, k) * element(b, k, j);
            sum = blocked->finish ? finished(blocked->finish, sum, at, j) : sum;
            c[at] = blocked->revise ? -sum : sum;
        }
    return c;
}

static void check_random_product(Dice *dice, const StripKernel *kernel) {
    int64_t rows = 1 + roll(dice, roll(dice, 5) ? 20 : 320), columns = 1 + roll(dice, 80);
    int64_t depth = roll(dice, rows < 20 && !roll(dice, 3) ? 900 : 40),
            stride = columns + roll(dice, 2);
    Factor a = random_factor(dice, rows, depth), b = random_factor(dice, depth, columns);
    float *c = random_floats(dice, rows * stride);
    Finish finish = {roll(dice, 2) ? random_floats(dice, columns) : NULL,
                     roll(dice, 2) ? random_floats(dice, columns) : NULL,
                     roll(dice, 2) ? random_floats(dice, rows * stride) : NULL, -30, 50};
    BlockedProduct blocked = {
        kernel,
        {DTYPE_F32, rows, columns, depth, a.held, b.held, c, stride, roll(dice, 2)},
        .b_is_packed = roll(dice, 2),
        .finish = roll(dice, 2) ? &finish : NULL,
        .revise = roll(dice, 2) ? negate : NULL};
    if (blocked.b_is_packed)
        blocked.product.b = packed(dice->arena, kernel, &blocked.product);
    const float *expected = expected_result(dice->arena, &blocked, a.plain, b.plain);
    parallel_set_threads(1 + (int)roll(dice, 4));
    blocked_multiply(&blocked);
    for (int64_t i = 0; i < rows * stride; i++)
        if (c[i] != expected[i])
            cr_assert_fail("%s: element %d of a product [%d, %d, %d] is %g, not %g", kernel->name,
                           (int)i, (int)rows, (int)depth, (int)columns, c[i], expected[i]);
}

static void for_each_kernel(Arena *arena, void (*check)(Arena *, const StripKernel *)) {
    const StripKernel *kernels[] = {strip_kernel_plain(), strip_kernel_avx2(),
                                    strip_kernel_avx512()};
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        if (kernels[i]) {
            StripKernel for_other_cpus = *kernels[i];
            for_other_cpus.widens_for_free ^= true;
            check(arena, kernels[i]);
            check(arena, &for_other_cpus);
        }
}

static void check_random_products(Arena *arena, const StripKernel *kernel) {
    Dice dice = {.state = 1};
    for (int round = 0; round < 400; round++) {
        dice.arena = arena_new(arena);
        check_random_product(&dice, kernel);
        arena_free(dice.arena);
    }
}

TEST(product, matches_the_definition) {
    for_each_kernel(arena, check_random_products);
}

static void check_clamped_nan(Arena *arena, const StripKernel *kernel) {
    enum { COLUMNS = WIDEST_PANEL + 3 };
    float a = NAN, *b = NEW_ARRAY(arena, float, COLUMNS), c[COLUMNS];
    blocked_multiply(&(BlockedProduct){
        kernel,
        {DTYPE_F32, 1, COLUMNS, 1, matrix_by_rows(&a, 1), matrix_by_rows(b, COLUMNS), c, COLUMNS},
        .finish = &(Finish){.low = 0, .high = 6}});
    for (int j = 0; j < COLUMNS; j++)
        cr_assert(isnan(c[j]), "%s: column %d is %g", kernel->name, j, c[j]);
}

TEST(product, clamping_keeps_nan) {
    for_each_kernel(arena, check_clamped_nan);
}

static float convolved(const PixelRun *run, int64_t pixel, int64_t channel) {
    float sum = 0;
    for (int64_t i = 0; i < run->tap_rows; i++)
        for (int64_t j = 0; j < run->tap_columns; j++)
            sum += run->x[pixel * run->pixel_step + i * run->row_step + j * run->column_step +
                          channel] *
                   run->weights[i * run->weights_row_step + j * run->channels + channel];
    return finished(&run->finish, sum, pixel * run->channels + channel, channel);
}

static void check_pixel_runs(Arena *arena, const StripKernel *kernel) {
    Dice dice = {arena, 2};
    for (int64_t pixels = 1; pixels < 20; pixels++) {
        int64_t channels = kernel->panel_width + roll(&dice, 40), row = 50 * channels,
                size = pixels * channels;
        PixelRun run = {pixels,
                        channels,
                        roll(&dice, 4),
                        roll(&dice, 4),
                        random_floats(&dice, 3 * row),
                        2 * channels,
                        row,
                        3 * channels,
                        random_floats(&dice, 12 * channels),
                        4 * channels,
                        random_floats(&dice, size),
                        {random_floats(&dice, channels), random_floats(&dice, channels),
                         random_floats(&dice, size), -20, 30}};
        kernel->convolve(&run);
        for (int64_t i = 0; i < size; i++)
            if (run.y[i] != convolved(&run, i / channels, i % channels))
                cr_assert_fail("%s: element %d of %d pixels is wrong", kernel->name, (int)i,
                               (int)pixels);
    }
}

TEST(product, depthwise_runs_match_the_definition) {
    for_each_kernel(arena, check_pixel_runs);
}
