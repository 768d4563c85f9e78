// Convolution without strides by Winograd's method (winograd_maps.h), which becomes a matrix
// product for each point, with a row for each tile of the result. The kernel is mapped anew in each
// run, a panel at a time, so that the weights stay as they are.
//
// A dilated axis is several plain ones, whose tiles take turns. A long kernel is cut into pieces as
// long as a tile, so each piece meets the mapped pixels of a later tile.
#include <stdatomic.h>

#include "base/parallel.h"
#include "runtime/cpu/evenness.h"
#include "runtime/cpu/winograd_results.h"

enum { BLOCK_DEPTH = 64, STORED_TILES = 8 };
enum { SKEW = CACHE_LINE / sizeof(float) }; // keeps the points' planes in different cache sets

typedef struct {
    const Scheme *scheme;
    int64_t points, pieces;
    int64_t spare_tiles;                     // that end each line, for the later pieces
    int64_t tiles_down, tiles_across, tiles; // with those
    int64_t block_tiles;
} Tiling;

// One worker's memory, and the tiles whose pixels it has mapped.
typedef struct {
    Planes pixels;        // [tiles, depth], for each point of each block of the inputs
    Planes weights, sums; // [pieces, depth, panel] and [tiles, panel]
    Planes taps, results; // [depth, panel] and [STORED_TILES, panel]
    float *zeros;
    int64_t *places; // of each tile's results, in elements; negative outside the images
    int64_t first_tile, tiles;
} Work;

typedef struct {
    const Layer *layer;
    Tiling tiling;
    Work *works; // for each worker
    atomic_bool has_overflowed;
} Winograd;

static Planes planes_new(Arena *arena, int64_t count, int64_t size) {
    size = (divide_up(size, SKEW) | 1) * SKEW;
    return (Planes){arena_buffer(arena, (size_t)(count * size), sizeof(float)), size};
}

static Work work_new(Arena *arena, const Layer *layer, const Tiling *tiling) {
    const Scheme *scheme = tiling->scheme;
    int64_t width = layer->kernel->panel_width, inputs = layer->window.channels;
    int64_t panel_size = MIN(inputs, BLOCK_DEPTH) * width, tiles = tiling->block_tiles;
    int64_t results = (int64_t)scheme->down.results * scheme->across.results;
    Planes sums = planes_new(arena, tiling->points, tiles * width);
    if (layer->outputs % width != 0) // the last panel may leave half of them unset
        memset(sums.data, 0, (size_t)(tiling->points * sums.plane_size) * sizeof(float));
    return (Work){planes_new(arena, divide_up(inputs, BLOCK_DEPTH) * tiling->points,
                             (tiles + tiling->spare_tiles) * MIN(inputs, BLOCK_DEPTH)),
                  planes_new(arena, tiling->points, tiling->pieces * panel_size),
                  sums,
                  planes_new(arena, (int64_t)scheme->down.taps * scheme->across.taps, panel_size),
                  planes_new(arena, results, STORED_TILES * width),
                  NEW_ARRAY(arena, float, MAX(inputs, panel_size)),
                  NEW_ARRAY(arena, int64_t, (tiles + tiling->spare_tiles) * results),
                  .first_tile = -1};
}

// ---- The pixels

// Where a tile's first result is along an axis.
static inline int64_t tile_start(const WindowAxis *axis, AxisScheme scheme, int64_t tile) {
    int64_t phase = axis->dilation > 1 ? tile % axis->dilation : 0;
    return (tile - phase) * scheme.results + phase;
}

static void map_tile(const Winograd *conv, const Work *work, int64_t t, int64_t image, int64_t top,
                     int64_t left) {
    const Layer *layer = conv->layer;
    const WindowAxis down = layer->window.down, across = layer->window.across;
    const Scheme scheme = *conv->tiling.scheme;
    int64_t channels = layer->window.channels, outputs = layer->outputs;
    const float *pixels[MOST_POINTS], **pixel = pixels, *images = layer->x, *zeros = work->zeros;
    for (int64_t i = 0, y = top - down.pad_begin; i < scheme.down.points; i++, y += down.dilation) {
        int64_t width = y >= 0 && y < down.input ? across.input : 0,
                row = (image * down.input + y) * width;
        for (int64_t j = 0, x = left - across.pad_begin; j < scheme.across.points;
             j++, x += across.dilation)
            *pixel++ = x >= 0 && x < width ? images + (row + x) * channels : zeros;
    }
    for (int64_t k = 0, first = 0; k < channels; k += BLOCK_DEPTH, first += conv->tiling.points) {
        int64_t depth = MIN(channels - k, BLOCK_DEPTH);
        scheme.map_pixels((Planes){plane(work->pixels, first) + t * depth, work->pixels.plane_size},
                          pixels, k, depth);
    }
    int64_t *place = work->places + t * scheme.down.results * scheme.across.results;
    for (int64_t i = 0, y = top; i < scheme.down.results; i++, y += down.dilation) {
        int64_t width = y < down.output ? across.output : 0,
                row = (image * down.output + y) * width;
        for (int64_t j = 0, x = left; j < scheme.across.results; j++, x += across.dilation)
            *place++ = x < width ? (row + x) * outputs : -1;
    }
}

static void map_tiles(const Winograd *conv, const Work *work) {
    const ImageWindow *window = &conv->layer->window;
    const Tiling *tiling = &conv->tiling;
    int64_t line = work->first_tile / tiling->tiles_across,
            tile = work->first_tile % tiling->tiles_across;
    for (int64_t t = 0, count = work->tiles + tiling->spare_tiles; t < count; line++, tile = 0) {
        int64_t image = line / tiling->tiles_down,
                top = tile_start(&window->down, tiling->scheme->down, line % tiling->tiles_down);
        for (; tile < tiling->tiles_across && t < count; tile++, t++)
            map_tile(conv, work, t, image, top,
                     tile_start(&window->across, tiling->scheme->across, tile));
    }
}

// ---- The products

// Where a tap's input channel is in the depth of a panel.
static int64_t step_of(const Layer *layer, int64_t tap, int64_t input) {
    return tap * layer->window.channels + input;
}

static int64_t taps_of(const Layer *layer) {
    return layer->window.down.kernel * layer->window.across.kernel;
}

static Matrix weights_at(const Layer *layer, int64_t panel, int64_t step) {
    Matrix all = {layer->weights->data, layer->kernel->panel_width, 1, layer->weights->dtype};
    return matrix_from(all, panel * step_of(layer, taps_of(layer), 0) + step, 0);
}

// As fp32: where it lies, or else in the buffer.
static const float *read_tap(const Layer *layer, float *buffer, int64_t panel, int64_t step,
                             int64_t depth) {
    const CodePanel *first = layer->weights->description;
    if (first) {
        CodePanel codes = code_panel_at(first, panel);
        layer->kernel->dequantize(buffer, &codes, step, depth);
    } else if (layer->weights->dtype == DTYPE_F32) {
        return weights_at(layer, panel, step).data;
    } else {
        layer->kernel->copy(buffer, 0, weights_at(layer, panel, step), 1,
                            depth * layer->kernel->panel_width);
    }
    return buffer;
}

static void map_weights(const Winograd *conv, const Work *work, int64_t panel, int64_t input,
                        int64_t depth) {
    const Layer *layer = conv->layer;
    const Scheme *scheme = conv->tiling.scheme;
    int64_t size = depth * layer->kernel->panel_width;
    for (int64_t piece = 0, tap = 0; piece < conv->tiling.pieces; piece++) {
        const float *taps[MOST_POINTS];
        for (int i = 0; i < scheme->down.taps * scheme->across.taps; i++, tap++)
            taps[i] = tap < taps_of(layer) ? read_tap(layer, plane(work->taps, i), panel,
                                                      step_of(layer, tap, input), depth)
                                           : work->zeros;
        scheme->map_taps((Planes){work->weights.data + piece * size, work->weights.plane_size},
                         taps, 0, size);
    }
}

static CacheLines lines_of_tap(const Layer *layer, int64_t panel, int64_t tap, int64_t input) {
    const CodePanel *first = layer->weights->description;
    int64_t depth = MIN(layer->window.channels - input, BLOCK_DEPTH),
            step = step_of(layer, tap, input);
    if (first)
        return lines_of_codes(layer->kernel, code_panel_at(first, panel), step, depth);
    Matrix weights = weights_at(layer, panel, step);
    int64_t size = depth * layer->kernel->panel_width * (int64_t)dtype_size(weights.dtype);
    return (CacheLines){weights.data, size / CACHE_LINE, CACHE_LINE};
}

// The part of a tensor that lies about under so many tiles.
static CacheLines lines_under(const Tiling *tiling, const float *tensor, int64_t count,
                              double first, double tiles) {
    double per_tile = (double)count / (double)tiling->tiles;
    int64_t begin = MIN((int64_t)(first * per_tile), count);
    return lines_of(tensor + begin, MIN((int64_t)(tiles * per_tile) + SKEW, count - begin));
}

// The maps would wait for memory, so each of a block's products fetches a share of its results and
// of the next block's pixels.
static void announce_images(const Winograd *conv, const Work *work, int64_t product, Strip *strip) {
    const Layer *layer = conv->layer;
    const Tiling *tiling = &conv->tiling;
    const ImageWindow *window = &layer->window;
    int64_t inputs = window->images * window->down.input * window->across.input * window->channels;
    int64_t results = window->images * window->down.output * window->across.output * layer->outputs;
    double tiles =
        (double)work->tiles / (double)(tiling->points * panels_in(layer->kernel, layer->outputs));
    double first = (double)work->first_tile + (double)product * tiles;
    CacheLines *next = &strip->upcoming[strip->upcoming_count];
    *next++ = lines_under(tiling, layer->x, inputs, first + (double)work->tiles, tiles);
    *next++ = lines_under(tiling, layer->epilogue.result.data, results, first, tiles);
    if (layer->epilogue.residual)
        *next++ = lines_under(tiling, layer->epilogue.residual->data, results, first, tiles);
    strip->upcoming_count = (int)(next - strip->upcoming);
}

static void multiply_panel(const Winograd *conv, const Work *work, int64_t panel) {
    const Layer *layer = conv->layer;
    const Tiling *tiling = &conv->tiling;
    int64_t next_panel = (panel + 1) % panels_in(layer->kernel, layer->outputs),
            inputs = layer->window.channels;
    int64_t width = layer->kernel->panel_width;
    // The point at infinity is a piece's last tap, which the last piece may lack.
    bool ends_short = tiling->pieces > 1 && taps_of(layer) % tiling->scheme->across.taps != 0;
    for (int64_t k = 0; k < inputs; k += BLOCK_DEPTH) {
        int64_t depth = MIN(inputs - k, BLOCK_DEPTH);
        map_weights(conv, work, panel, k, depth);
        bool is_last = k + depth == inputs;
        for (int64_t point = 0; point < tiling->points; point++) {
            int64_t number = k / BLOCK_DEPTH * tiling->points + point;
            Strip strip = {work->tiles,
                           depth,
                           .a = plane(work->pixels, number),
                           .a_stride = depth,
                           .panel = plane(work->weights, point),
                           .panel_type = DTYPE_F32,
                           .c = plane(work->sums, point),
                           .c_stride = width,
                           .accumulate = k > 0,
                           .is_half_wide = layer->outputs - panel * width <= width / 2,
                           .pieces = tiling->pieces - (ends_short && point + 1 == tiling->points),
                           .piece_step = layer->window.across.dilation * depth};
            if (point < taps_of(layer))
                strip.upcoming[strip.upcoming_count++] = lines_of_tap(
                    layer, is_last ? next_panel : panel, point, is_last ? 0 : k + depth);
            if (is_last)
                announce_images(conv, work, panel * tiling->points + point, &strip);
            layer->kernel->multiply(&strip);
        }
    }
}

// ---- The results

static void map_sums(Winograd *conv, const Work *work, int64_t panel) {
    const Layer *layer = conv->layer;
    const Scheme *scheme = conv->tiling.scheme;
    int64_t width = layer->kernel->panel_width,
            count = (int64_t)scheme->down.results * scheme->across.results;
    const float *sums[MOST_POINTS];
    for (int64_t point = 0; point < conv->tiling.points; point++)
        sums[point] = plane(work->sums, point);
    for (int64_t t = 0; t < work->tiles; t += STORED_TILES) {
        int64_t tiles = MIN(work->tiles - t, STORED_TILES);
        const int64_t *places = work->places + t * count;
        scheme->map_sums(work->results, sums, t * width, tiles * width);
        if (!store_tiles(layer, &(TileResults){work->results, count, tiles, places, panel * width}))
            conv->has_overflowed = true;
    }
}

// A task is one panel of one block of tiles.
static void run_task(void *context, int worker, int64_t task) {
    Winograd *conv = context;
    Work *work = &conv->works[worker];
    int64_t panels = panels_in(conv->layer->kernel, conv->layer->outputs),
            first_tile = task / panels * conv->tiling.block_tiles;
    if (conv->has_overflowed)
        return;
    if (work->first_tile != first_tile) {
        work->first_tile = first_tile;
        work->tiles = MIN(conv->tiling.tiles - first_tile, conv->tiling.block_tiles);
        map_tiles(conv, work);
    }
    multiply_panel(conv, work, task % panels);
    map_sums(conv, work, task % panels);
}

// ---- Choosing a scheme

static bool fits(const Layer *layer, const Scheme *scheme) {
    // Smaller images gain little from the larger tiles, so they are spared their rounding.
    enum { FEWEST_PIXELS = 196, LONGEST_KERNEL = 64, MOST_DILATION = 64 };
    const WindowAxis *down = &layer->window.down, *across = &layer->window.across;
    bool may_cut =
        scheme->across.results == scheme->across.taps && across->kernel <= LONGEST_KERNEL;
    return down->stride == 1 && across->stride == 1 && down->kernel == scheme->down.taps &&
           (may_cut || across->kernel == scheme->across.taps) &&
           MAX(down->dilation, across->dilation) <= MOST_DILATION &&
           (scheme->is_exact || down->output * across->output >= FEWEST_PIXELS) &&
           (layer->window.channels - 1) % BLOCK_DEPTH + 1 >= MAP_LANES &&
           layer->outputs % MAP_LANES == 0;
}

static int64_t tiles_along(const WindowAxis *axis, AxisScheme scheme) {
    return divide_up(axis->output, scheme.results * axis->dilation) * axis->dilation;
}

// A block's pixels and sums should stay in the second-level cache, but each block maps the kernel.
static Tiling tiling_of(const Layer *layer, const Scheme *scheme) {
    enum { HELD_ELEMENTS = 1 << 16, FEWEST_TILES = 96, MOST_TILES = 240 };
    const ImageWindow *window = &layer->window;
    Tiling tiling = {scheme, (int64_t)scheme->down.points * scheme->across.points,
                     divide_up(window->across.kernel, scheme->across.taps)};
    tiling.spare_tiles = (tiling.pieces - 1) * window->across.dilation;
    tiling.tiles_down = tiles_along(&window->down, scheme->down);
    tiling.tiles_across = tiles_along(&window->across, scheme->across) + tiling.spare_tiles;
    tiling.tiles = window->images * tiling.tiles_down * tiling.tiles_across - tiling.spare_tiles;
    int64_t held = HELD_ELEMENTS / tiling.points / (window->channels + layer->kernel->panel_width);
    tiling.block_tiles =
        even_step(tiling.tiles, MIN(MAX(held, FEWEST_TILES), MOST_TILES), layer->kernel->tile_rows);
    return tiling;
}

// Rough costs, in multiplications.
enum { PER_PATCH_ELEMENT = 10, PER_MAPPED_ELEMENT = 40, PER_MAPPED_WEIGHT = 6 };

static double padded_outputs(const Layer *layer) {
    return (double)(panels_in(layer->kernel, layer->outputs) * layer->kernel->panel_width);
}

static double cost_of(const Layer *layer, const Tiling *tiling) {
    double inputs = (double)layer->window.channels, outputs = padded_outputs(layer);
    int64_t rows =
        tiling->tiles + PER_MAPPED_WEIGHT * divide_up(tiling->tiles, tiling->block_tiles);
    return (double)tiling->points *
           ((double)(rows * tiling->pieces) * inputs * outputs +
            (double)tiling->tiles * PER_MAPPED_ELEMENT * (inputs + outputs) / 2);
}

// It has no scheme if patches are cheaper.
static Tiling cheapest_tiling(const Layer *layer, bool may_round) {
    const ImageWindow *window = &layer->window;
    double least = (double)(window->images * window->down.output * window->across.output) *
                   (double)step_of(layer, taps_of(layer), 0) *
                   (padded_outputs(layer) + PER_PATCH_ELEMENT);
    least *= 0.9; // a smaller gain is not worth the rounding
    Tiling best = {0};
    for (const Scheme *scheme = SCHEMES; scheme < SCHEMES + SCHEME_COUNT; scheme++) {
        Tiling tiling = (may_round || scheme->is_exact) && fits(layer, scheme)
                            ? tiling_of(layer, scheme)
                            : (Tiling){0};
        if (tiling.scheme && cost_of(layer, &tiling) < least) {
            best = tiling;
            least = cost_of(layer, &tiling);
        }
    }
    return best;
}

bool convolve_by_winograd(const Layer *layer) {
    Winograd conv = {layer, cheapest_tiling(layer, true)};
    const Tiling *tiling = &conv.tiling;
    if (tiling->scheme && !tiling->scheme->is_exact && !bears_large_tiles(layer))
        conv.tiling = cheapest_tiling(layer, false);
    if (!tiling->scheme)
        return false;
    Arena *scratch = layer->epilogue.call->scratch;
    int64_t tasks =
        divide_up(tiling->tiles, tiling->block_tiles) * panels_in(layer->kernel, layer->outputs);
    Workers workers = parallel_workers(
        tasks, product_work(tiling->block_tiles, layer->kernel->panel_width,
                            tiling->points * tiling->pieces * layer->window.channels));
    conv.works = NEW_ARRAY(scratch, Work, workers.count);
    for (int i = 0; i < workers.count; i++)
        conv.works[i] = work_new(scratch, layer, tiling);
    parallel_tasks(tasks, workers, run_task, &conv);
    return !conv.has_overflowed;
}
