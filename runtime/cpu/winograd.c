// Convolution by a 3 x 3 kernel, as Winograd's F(2 x 2, 3 x 3): a tile of 4 x 4 pixels and the
// kernel are each mapped to 16 points, whose products give 2 x 2 results. That takes 16
// multiplications in place of 36, and the maps only add and halve, so they lose little accuracy.
// The kernel is mapped anew in each run, a panel at a time, so that the weights stay as they are.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "runtime/cpu/layer.h"

enum { POINTS = 16, TAPS = 9, BLOCK_TILES = 60, BLOCK_DEPTH = 128 };
enum { STEP = 8 };                          // output channels that are stored at a time
enum { SKEW = CACHE_LINE / sizeof(float) }; // keeps the points' planes in different cache sets

typedef struct {
    const Layer *layer;
    ImageWindow window;
    const StripKernel *kernel;
    int64_t outputs, tiles_down, tiles_across, tiles;
    int64_t block_tiles;
    struct Work *works; // for each worker
} Winograd;

// A matrix for each point.
typedef struct {
    float *data;
    int64_t plane_size;
} Planes;

// One worker's memory, and the tiles whose pixels it has mapped.
typedef struct Work {
    Planes pixels, weights, sums; // [tiles, inputs], [depth, panel] and [tiles, panel]
    float *taps, *zeros;
    int64_t first_tile, tiles;
} Work;

static Planes planes_new(Arena *arena, int64_t count, int64_t size) {
    size = (divide_up(size, SKEW) | 1) * SKEW;
    return (Planes){arena_buffer(arena, (size_t)(count * size), sizeof(float)), size};
}

static Work work_new(Arena *arena, const Winograd *conv) {
    int64_t width = conv->kernel->panel_width, inputs = conv->window.channels;
    int64_t panel_size = MIN(inputs, BLOCK_DEPTH) * width;
    return (Work){planes_new(arena, POINTS, conv->block_tiles * inputs),
                  planes_new(arena, POINTS, panel_size),
                  planes_new(arena, POINTS, conv->block_tiles * width),
                  planes_new(arena, TAPS, panel_size).data,
                  NEW_ARRAY(arena, float, inputs),
                  .first_tile = -1};
}

typedef struct {
    int64_t image, row, column; // of its first result
} Tile;

static Tile tile_at(const Winograd *conv, int64_t number) {
    int64_t line = number / conv->tiles_across;
    return (Tile){line / conv->tiles_down, line % conv->tiles_down * 2,
                  number % conv->tiles_across * 2};
}

// ---- The three maps. Each is the same along both axes.

#define PIXEL_POINTS(a, b, c, d)                                                                   \
    { (a) - (c), (b) + (c), (c) - (b), (b) - (d) }
#define WEIGHT_POINTS(a, b, c)                                                                     \
    { a, ((a) + (c) + (b)) * 0.5f, ((a) + (c) - (b)) * 0.5f, c }
#define RESULTS(a, b, c, d)                                                                        \
    { (a) + (b) + (c), (b) - (c) - (d) }

INLINED void map_pixels(float *restrict to, int64_t plane_size, const float *from[4][4],
                        int64_t count) {
#pragma omp simd
    for (int64_t c = 0; c < count; c++) {
#define ROW(i) PIXEL_POINTS(from[i][0][c], from[i][1][c], from[i][2][c], from[i][3][c])
        const float rows[4][4] = {ROW(0), ROW(1), ROW(2), ROW(3)};
#undef ROW
        for (int j = 0; j < 4; j++) {
            const float column[4] = PIXEL_POINTS(rows[0][j], rows[1][j], rows[2][j], rows[3][j]);
            for (int i = 0; i < 4; i++)
                to[(4 * i + j) * plane_size + c] = column[i];
        }
    }
}

VECTORIZED static void map_tiles(const Winograd *conv, const Work *work) {
    const WindowAxis *down = &conv->window.down, *across = &conv->window.across;
    const float *image = conv->layer->x;
    int64_t channels = conv->window.channels;
    for (int64_t t = 0; t < work->tiles; t++) {
        Tile tile = tile_at(conv, work->first_tile + t);
        const float *pixels[4][4];
        for (int i = 0; i < 4; i++)
            for (int j = 0; j < 4; j++) {
                int64_t y = window_element(down, tile.row, i),
                        x = window_element(across, tile.column, j);
                bool is_inside = y >= 0 && y < down->input && x >= 0 && x < across->input;
                pixels[i][j] =
                    is_inside
                        ? image + ((tile.image * down->input + y) * across->input + x) * channels
                        : work->zeros;
            }
        map_pixels(work->pixels.data + t * channels, work->pixels.plane_size, pixels, channels);
    }
}

VECTORIZED static void map_weights(const Work *work, int64_t count) {
    const float *restrict from = work->taps;
    float *restrict to = work->weights.data;
    int64_t plane_size = work->weights.plane_size;
#pragma omp simd
    for (int64_t k = 0; k < count; k++) {
#define TAP(i, j) from[(3 * (i) + (j)) * plane_size + k]
#define ROW(i) WEIGHT_POINTS(TAP(i, 0), TAP(i, 1), TAP(i, 2))
        const float rows[3][4] = {ROW(0), ROW(1), ROW(2)};
#undef ROW
#undef TAP
        for (int j = 0; j < 4; j++) {
            const float column[4] = WEIGHT_POINTS(rows[0][j], rows[1][j], rows[2][j]);
            for (int i = 0; i < 4; i++)
                to[(4 * i + j) * plane_size + k] = column[i];
        }
    }
}

INLINED void map_sums(float results[2][2][STEP], const float *restrict from, int64_t plane_size) {
#pragma omp simd
    for (int64_t c = 0; c < STEP; c++) {
#define SUM(i, j) from[(4 * (i) + (j)) * plane_size + c]
#define ROW(i) RESULTS(SUM(i, 0), SUM(i, 1), SUM(i, 2), SUM(i, 3))
        const float rows[4][2] = {ROW(0), ROW(1), ROW(2), ROW(3)};
#undef ROW
#undef SUM
        for (int j = 0; j < 2; j++) {
            const float column[2] = RESULTS(rows[0][j], rows[1][j], rows[2][j], rows[3][j]);
            results[0][j][c] = column[0];
            results[1][j][c] = column[1];
        }
    }
}

VECTORIZED static void store_results(const Winograd *conv, const Work *work, int64_t first) {
    int64_t width = conv->kernel->panel_width, height = conv->window.down.output,
            length = conv->window.across.output;
    const Finish finish = finish_of(&conv->layer->epilogue);
    float *result = conv->layer->epilogue.result.data;
    for (int64_t t = 0; t < work->tiles; t++) {
        Tile tile = tile_at(conv, work->first_tile + t);
        for (int64_t c = first; c < MIN(first + width, conv->outputs); c += STEP) {
            float results[2][2][STEP];
            map_sums(results, work->sums.data + t * width + c - first, work->sums.plane_size);
            for (int64_t i = 0; i < MIN(height - tile.row, 2); i++)
                for (int64_t j = 0; j < MIN(length - tile.column, 2); j++) {
                    int64_t at = ((tile.image * height + tile.row + i) * length + tile.column + j) *
                                 conv->outputs;
                    finish_row(finish_from(finish, at, c), results[i][j], STEP);
                    memcpy(result + at + c, results[i][j], STEP * sizeof(float));
                }
        }
    }
}

// ---- The products

// What lies of a panel from one input channel of one tap on.
static Matrix weights_at(const Winograd *conv, int64_t panel, int64_t tap, int64_t input) {
    const Packed *panels = conv->layer->weights;
    Matrix all = {panels->data, conv->kernel->panel_width, 1, panels->dtype};
    return matrix_from(all, (panel * TAPS + tap) * conv->window.channels + input, 0);
}

static void load_tap(const Winograd *conv, float *to, int64_t panel, int64_t tap, int64_t input,
                     int64_t depth) {
    const CodePanel *first = conv->layer->weights->description;
    if (first) {
        CodePanel codes = code_panel_at(first, panel);
        conv->kernel->dequantize(to, &codes, tap * conv->window.channels + input, depth);
    } else {
        conv->kernel->copy(to, 0, weights_at(conv, panel, tap, input), 1,
                           depth * conv->kernel->panel_width);
    }
}

static CacheLines lines_of_tap(const Winograd *conv, int64_t panel, int64_t tap, int64_t input) {
    const CodePanel *first = conv->layer->weights->description;
    int64_t inputs = conv->window.channels, depth = MIN(inputs - input, BLOCK_DEPTH);
    if (first)
        return lines_of_codes(conv->kernel, code_panel_at(first, panel), tap * inputs + input,
                              depth);
    Matrix weights = weights_at(conv, panel, tap, input);
    int64_t size = depth * conv->kernel->panel_width * (int64_t)dtype_size(weights.dtype);
    return (CacheLines){weights.data, size / CACHE_LINE, CACHE_LINE};
}

static void multiply_panel(const Winograd *conv, const Work *work, int64_t panel) {
    int64_t next_panel = (panel + 1) % panels_in(conv->kernel, conv->outputs);
    int64_t width = conv->kernel->panel_width, inputs = conv->window.channels;
    for (int64_t k = 0; k < inputs; k += BLOCK_DEPTH) {
        int64_t depth = MIN(inputs - k, BLOCK_DEPTH);
        for (int64_t tap = 0; tap < TAPS; tap++)
            load_tap(conv, work->taps + tap * work->weights.plane_size, panel, tap, k, depth);
        map_weights(work, depth * width);
        bool is_last = k + depth == inputs;
        for (int64_t point = 0; point < POINTS; point++) {
            Strip strip = {work->tiles,
                           depth,
                           .a = work->pixels.data + point * work->pixels.plane_size + k,
                           .a_stride = inputs,
                           .panel = work->weights.data + point * work->weights.plane_size,
                           .panel_type = DTYPE_F32,
                           .c = work->sums.data + point * work->sums.plane_size,
                           .c_stride = width,
                           .accumulate = k > 0};
            if (point < TAPS)
                strip.upcoming[strip.upcoming_count++] = lines_of_tap(
                    conv, is_last ? next_panel : panel, point, is_last ? 0 : k + depth);
            conv->kernel->multiply(&strip);
        }
    }
}

// A task is one panel of one block of tiles.
static void run_task(void *context, int worker, int64_t task) {
    const Winograd *conv = context;
    Work *work = &conv->works[worker];
    int64_t panels = panels_in(conv->kernel, conv->outputs),
            first_tile = task / panels * conv->block_tiles;
    if (work->first_tile != first_tile) {
        work->first_tile = first_tile;
        work->tiles = MIN(conv->tiles - first_tile, conv->block_tiles);
        map_tiles(conv, work);
    }
    multiply_panel(conv, work, task % panels);
    store_results(conv, work, task % panels * conv->kernel->panel_width);
}

static void activate_range(void *context, int64_t begin, int64_t end) {
    const Epilogue *epilogue = context;
    epilogue_activate(epilogue, (float *)epilogue->result.data + begin, end - begin);
}

static bool is_plain_three(const WindowAxis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1;
}

bool convolve_by_winograd(const Layer *layer) {
    // Below these, the maps cost what the products save.
    enum { FEWEST_CHANNELS = 32, FEWEST_TILES = 12 };
    const ImageWindow *window = &layer->window;
    const Epilogue *epilogue = &layer->epilogue;
    Winograd conv = {layer,
                     *window,
                     layer->kernel,
                     layer->outputs,
                     (window->down.output + 1) / 2,
                     (window->across.output + 1) / 2};
    int64_t image_tiles = conv.tiles_down * conv.tiles_across;
    if (!is_plain_three(&window->down) || !is_plain_three(&window->across) ||
        image_tiles < FEWEST_TILES || MIN(window->channels, conv.outputs) < FEWEST_CHANNELS ||
        conv.outputs % STEP != 0)
        return false;
    conv.tiles = window->images * image_tiles;
    conv.block_tiles = even_step(conv.tiles, BLOCK_TILES, conv.kernel->tile_rows);
    int64_t tasks = divide_up(conv.tiles, conv.block_tiles) * panels_in(conv.kernel, conv.outputs);
    Workers workers = parallel_workers(
        tasks, product_work(conv.block_tiles, conv.kernel->panel_width, POINTS * window->channels));
    conv.works = NEW_ARRAY(epilogue->call->scratch, Work, workers.count);
    for (int i = 0; i < workers.count; i++)
        conv.works[i] = work_new(epilogue->call->scratch, &conv);
    parallel_tasks(tasks, workers, run_task, &conv);
    if (epilogue->activation)
        parallel_for(tensor_count(&epilogue->result), grain_for(4), activate_range,
                     (void *)epilogue);
    return true;
}
