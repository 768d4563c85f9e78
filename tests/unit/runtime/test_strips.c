// The inner loops of the tuned kernels against their definition, also on strides that no operator
// has, and with both ways of widening. test_backends.c holds whole kernels against the reference.
#include <math.h>

#include "base/parallel.h"
#include "runtime/cpu/blocked.h"
#include "runtime/sweep.h"
#include "support.h"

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
    int64_t width = kernel->panel_width, size = (int64_t)dtype_size(product->b.dtype);
    char *panels = NEW_ARRAY(
        arena, char, panels_in(kernel, product->columns) * width * product->depth * size + 1);
    for (int64_t k = 0; k < product->depth; k++)
        for (int64_t j = 0; j < product->columns; j++)
            memcpy(panels + ((j / width * product->depth + k) * width + j % width) * size,
                   matrix_from(product->b, k, j).data, (size_t)size);
    return (Matrix){panels, .dtype = product->b.dtype};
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
            c[at] = sum;
        }
    return c;
}

static void check_random_product(Dice *dice, const StripKernel *kernel) {
    int64_t rows = 1 + roll(dice, roll(dice, 5) ? 20 : 320), columns = 1 + roll(dice, 80);
    int64_t depth = roll(dice, rows < 20 && !roll(dice, 3) ? 900 : 40),
            stride = columns + roll(dice, 2);
    Factor a = random_factor(dice, rows, depth), b = random_factor(dice, depth, columns);
    float *c = random_floats(dice, rows * stride);
    BlockedProduct blocked = {
        kernel,
        {DTYPE_F32, rows, columns, depth, a.held, b.held, c, stride, roll(dice, 2)},
        .b_is_packed = roll(dice, 2)};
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

TEST(strips, matches_the_definition) {
    for_each_kernel(arena, check_random_products);
}

static void check_thin_products(Arena *arena, const StripKernel *kernel) {
    Dice dice = {arena, 3};
    for (int done = 0; done < 300;) {
        int64_t rows = 1 + roll(&dice, 8), columns = 1 + roll(&dice, done % 10 == 0 ? 600 : 150),
                depth = 1 + roll(&dice, done % 10 == 1 ? 600 : 70);
        Factor a = random_factor(&dice, rows, depth);
        if (a.plain.column_stride != 1)
            continue;
        Factor b = random_factor(&dice, depth, columns);
        BlockedProduct thin = {.product = {DTYPE_F32, rows, columns, depth, a.plain, b.held,
                                           random_floats(&dice, rows * (columns + 1)), columns + 1,
                                           roll(&dice, 2)}};
        if (!fits_thin_kernel(&thin.product))
            continue;
        const float *expected = expected_result(arena, &thin, a.plain, b.plain),
                    *c = thin.product.c;
        kernel->multiply_thin(&thin.product);
        for (int64_t i = 0; i < rows * (columns + 1); i++)
            if (c[i] != expected[i])
                cr_assert_fail("%s: element %d of a thin product [%d, %d, %d] is %g, not %g",
                               kernel->name, (int)i, (int)rows, (int)depth, (int)columns, c[i],
                               expected[i]);
        done++;
    }
}

TEST(strips, thin_products_match_the_definition) {
    for_each_kernel(arena, check_thin_products);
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

TEST(strips, depthwise_runs_match_the_definition) {
    for_each_kernel(arena, check_pixel_runs);
}
