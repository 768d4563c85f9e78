// The reference convolution. With the channels last, each tap of the window is a matrix product
// between the positions of a line and the elements that the tap meets there.
#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/fused/conv.h"
#include "ops/linear/matrix.h"
#include "ops/movement/strided.h"
#include "ops/view.h"

enum { PIECE_PIXELS = 512, GATHERED_PIXELS = 2048, CHANNEL_BLOCK = 16 };

typedef struct {
    const ConvTask *task;
    // By role, with the sums in place of the wanted one. The weights are [taps, outputs, inputs].
    Tensor tensors[CONV_ROLES];
    int64_t widths[CONV_WEIGHTS]; // the channels of all groups
    int64_t taps;
    bool is_depthwise;
} Conv;

// What a tap ties together on a line. Both count pixels, by role.
typedef struct {
    int64_t count, first[CONV_WEIGHTS], step[CONV_WEIGHTS];
} Run;

static int64_t size_along(const WindowAxis *axis, ConvRole role) {
    return role == CONV_IMAGES ? axis->input : axis->output;
}

static const WindowAxis *last_axis(const Conv *conv) {
    return &conv->task->window.axes[conv->task->window.rank - 1];
}

static int64_t lines_of(const Conv *conv, ConvRole role) {
    const Shape *shape = &conv->tensors[role].shape;
    return shape_span(shape, 0, shape->rank - 2);
}

// For a part of one of the role's lines, which are counted through all samples.
static Run run_of(const Conv *conv, ConvRole role, int64_t line, WindowRange part, int64_t tap) {
    const WindowAxis *last = last_axis(conv);
    int64_t start = window_element(last, 0, tap % last->kernel);
    WindowRange inside = window_clip(start, last->stride, last->output, last->input);
    if (role == CONV_IMAGES)
        part = window_clip(start - part.begin, last->stride, last->output, part.end - part.begin);
    int64_t begin = MAX(inside.begin, part.begin);
    Run run = {MAX(MIN(inside.end, part.end) - begin, 0),
               {start + begin * last->stride, begin},
               {last->stride, 1}};
    int64_t elements = last->input, positions = last->output;
    for (const WindowAxis *inner = last; inner > conv->task->window.axes; inner--) {
        const WindowAxis *axis = inner - 1;
        tap /= inner->kernel;
        int64_t index = line % size_along(axis, role);
        int64_t offset = window_element(axis, 0, tap % axis->kernel);
        int64_t position = role == CONV_IMAGES ? (index - offset) / axis->stride : index;
        int64_t element = position * axis->stride + offset;
        if (position < 0 || position >= axis->output || element < 0 || element >= axis->input ||
            (role == CONV_IMAGES && element != index))
            return (Run){0};
        run.first[CONV_IMAGES] += element * elements;
        run.first[CONV_POSITIONS] += position * positions;
        elements *= axis->input;
        positions *= axis->output;
        line /= size_along(axis, role);
    }
    run.first[CONV_IMAGES] += line * elements;
    run.first[CONV_POSITIONS] += line * positions;
    return run;
}

// The run's pixels as rows, from a channel on.
static Matrix pixels_of(const Conv *conv, const Run *run, ConvRole role, int64_t channel) {
    const Tensor *tensor = &conv->tensors[role];
    return (Matrix){element_at(tensor, run->first[role] * conv->widths[role] + channel),
                    run->step[role] * conv->widths[role], 1, tensor->dtype};
}

// From one output channel's row on.
static Matrix weights_of(const Conv *conv, int64_t tap, int64_t output) {
    const Tensor *tensor = &conv->tensors[CONV_WEIGHTS];
    int64_t inputs = conv->task->channels[CONV_IMAGES];
    return (Matrix){element_at(tensor, (tap * conv->widths[CONV_POSITIONS] + output) * inputs),
                    inputs, 1, tensor->dtype};
}

// to += a * b for fp32 rows, of which any may be one row that repeats.
VECTORIZED static void add_products(Matrix to, Matrix a, Matrix b, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        float *restrict sums = (float *)to.data + i * to.row_stride;
        const float *x = (const float *)a.data + i * a.row_stride;
        const float *y = (const float *)b.data + i * b.row_stride;
        for (int64_t j = 0; j < columns; j++)
            sums[j] += x[j] * y[j];
    }
}

// ---- The images or the positions

static void add_tap(const Conv *conv, const Run *run, int64_t tap) {
    const ConvTask *task = conv->task;
    ConvRole wanted = task->wanted, given = wanted == CONV_IMAGES ? CONV_POSITIONS : CONV_IMAGES;
    if (conv->is_depthwise) {
        add_products(pixels_of(conv, run, wanted, 0), pixels_of(conv, run, given, 0),
                     matrix_by_rows(weights_of(conv, tap, 0).data, 0), run->count, task->groups);
        return;
    }
    for (int64_t group = 0; group < task->groups; group++) {
        Matrix weights = weights_of(conv, tap, group * task->channels[CONV_POSITIONS]);
        Matrix sums = pixels_of(conv, run, wanted, group * task->channels[wanted]);
        matrix_multiply(task->epilogue.call->multiplier,
                        &(Product){sums.dtype, run->count, task->channels[wanted],
                                   task->channels[given],
                                   pixels_of(conv, run, given, group * task->channels[given]),
                                   wanted == CONV_IMAGES ? weights : matrix_transposed(weights),
                                   (void *)sums.data, sums.row_stride, .accumulate = true});
    }
}

static int64_t pieces_in_line(const Conv *conv) {
    return (size_along(last_axis(conv), conv->task->wanted) - 1) / PIECE_PIXELS + 1;
}

static void convolve_pieces(void *context, int64_t begin, int64_t end) {
    const Conv *conv = context;
    for (int64_t piece = begin, pieces = pieces_in_line(conv); piece < end; piece++) {
        budget_check();
        int64_t first = piece % pieces * PIECE_PIXELS;
        for (int64_t tap = 0; tap < conv->taps; tap++) {
            Run run = run_of(conv, conv->task->wanted, piece / pieces,
                             (WindowRange){first, first + PIECE_PIXELS}, tap);
            if (run.count > 0)
                add_tap(conv, &run, tap);
        }
    }
}

// ---- The weights. A tap meets no padding here, which in a tiny image leaves out most products.

// A line is added up by itself, which keeps the sum accurate.
static void correlate_channels(void *context, int64_t begin, int64_t end) {
    const Conv *conv = context;
    int64_t first = begin * CHANNEL_BLOCK,
            count = MIN(end * CHANNEL_BLOCK, conv->task->groups) - first;
    Arena *arena = scratch_arena();
    float *sums = floats_new(arena, count);
    for (int64_t line = 0, lines = lines_of(conv, CONV_POSITIONS); line < lines; line++)
        for (int64_t tap = 0; tap < conv->taps; tap++) {
            Run run = run_of(conv, CONV_POSITIONS, line, (WindowRange){0, INT64_MAX}, tap);
            if (run.count == 0)
                continue;
            memset(sums, 0, (size_t)count * sizeof *sums);
            add_products(matrix_by_rows(sums, 0), pixels_of(conv, &run, CONV_IMAGES, first),
                         pixels_of(conv, &run, CONV_POSITIONS, first), run.count, count);
            float *totals = (float *)weights_of(conv, tap, first).data;
            for (int64_t j = 0; j < count; j++)
                totals[j] += sums[j];
        }
    arena_free(arena);
}

// Lines may be short, so the pixels of many are gathered for one product. The outputs lie in one
// group.
static void correlate_tap(const Conv *conv, int64_t tap, WindowRange outputs, Arena *arena) {
    const ConvTask *task = conv->task;
    int64_t inputs = task->channels[CONV_IMAGES], rows = 0;
    int64_t firsts[] = {outputs.begin / task->channels[CONV_POSITIONS] * inputs, outputs.begin};
    int64_t widths[] = {inputs, outputs.end - outputs.begin};
    int64_t pieces = (last_axis(conv)->output - 1) / PIECE_PIXELS + 1;
    int64_t all = lines_of(conv, CONV_POSITIONS) * pieces;
    int64_t most = MIN(lines_of(conv, CONV_POSITIONS) * last_axis(conv)->output, GATHERED_PIXELS);
    Matrix gathered[CONV_WEIGHTS], sums = weights_of(conv, tap, outputs.begin);
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        gathered[role] = (Matrix){floats_new(arena, most * widths[role]), widths[role], 1,
                                  conv->tensors[role].dtype};
    for (int64_t piece = 0; piece < all; piece++) {
        int64_t first = piece % pieces * PIECE_PIXELS;
        Run run = run_of(conv, CONV_POSITIONS, piece / pieces,
                         (WindowRange){first, first + PIECE_PIXELS}, tap);
        for (int64_t i = 0; i < run.count; i++, rows++)
            for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
                memcpy((void *)matrix_from(gathered[role], rows, 0).data,
                       matrix_from(pixels_of(conv, &run, role, firsts[role]), i, 0).data,
                       (size_t)widths[role] * dtype_size(gathered[role].dtype));
        if (rows > 0 && (rows + PIECE_PIXELS > GATHERED_PIXELS || piece + 1 == all)) {
            budget_check();
            matrix_multiply(task->epilogue.call->multiplier,
                            &(Product){DTYPE_F32, widths[CONV_POSITIONS], inputs, rows,
                                       matrix_transposed(gathered[CONV_POSITIONS]),
                                       gathered[CONV_IMAGES], (void *)sums.data, inputs,
                                       .accumulate = true});
            rows = 0;
        }
    }
}

// The range counts outputs through all taps.
static void correlate_outputs(void *context, int64_t begin, int64_t end) {
    const Conv *conv = context;
    int64_t outputs = conv->widths[CONV_POSITIONS], group = conv->task->channels[CONV_POSITIONS];
    Arena *arena = scratch_arena();
    for (int64_t count; begin < end; begin += count, arena_reset(arena)) {
        count = MIN(end - begin, group - begin % group);
        correlate_tap(conv, begin / outputs,
                      (WindowRange){begin % outputs, begin % outputs + count}, arena);
    }
    arena_free(arena);
}

// ---- The whole

// Copies between ONNX's weights and those that lie by tap.
static void move_taps(const Conv *conv, const Tensor *weights, bool to_taps) {
    const Tensor *own = &conv->tensors[CONV_WEIGHTS];
    int64_t pairs = shape_span(&own->shape, 0, 2);
    View plain = view_dense(weights->data, weights->dtype, SHAPE(pairs, conv->taps));
    View by_tap = {own->data, own->dtype, plain.shape, {1, pairs}};
    view_copy(to_taps ? &by_tap : &plain, to_taps ? &plain : &by_tap);
}

static void add_up(Conv *conv) {
    const ConvTask *task = conv->task;
    if (task->wanted != CONV_WEIGHTS) {
        move_taps(conv, &task->tensors[CONV_WEIGHTS], true);
        int64_t pixels = MIN(size_along(last_axis(conv), task->wanted), PIECE_PIXELS);
        parallel_for(lines_of(conv, task->wanted) * pieces_in_line(conv),
                     grain_for(product_work(pixels, tensor_count(&task->tensors[CONV_WEIGHTS]), 1)),
                     convolve_pieces, conv);
    } else if (conv->is_depthwise) {
        parallel_for((task->groups - 1) / CHANNEL_BLOCK + 1, 1, correlate_channels, conv);
    } else {
        parallel_for(conv->taps * conv->widths[CONV_POSITIONS], 1, correlate_outputs, conv);
    }
}

// Only Conv and ConvTranspose come in fp64.
static void finish_doubles(const Conv *conv) {
    const Epilogue *epilogue = &conv->task->epilogue;
    const Tensor *bias = epilogue->call->in[LAYER_BIAS];
    double *sums = epilogue->result.data;
    for (int64_t i = 0, count = bias ? tensor_count(&epilogue->result) : 0; i < count; i++)
        sums[i] += tensor_real(bias, i % epilogue->channels);
}

void convolve_by_taps(const void *context, const ConvTask *task) {
    (void)context;
    const Tensor *result = &task->epilogue.result, *weights = &task->tensors[CONV_WEIGHTS];
    Arena *arena = task->epilogue.call->scratch;
    Conv conv = {task, .taps = shape_span(&weights->shape, 2, weights->shape.rank)};
    conv.is_depthwise = task->channels[CONV_IMAGES] == 1 && task->channels[CONV_POSITIONS] == 1 &&
                        result->dtype != DTYPE_F64;
    bool has_terms = true;
    for (ConvRole role = 0; role < CONV_ROLES; role++) {
        Tensor *tensor = &conv.tensors[role];
        *tensor = role == task->wanted ? *result : task->tensors[role];
        has_terms &= tensor_count(tensor) > 0;
        bool widens =
            (conv.is_depthwise || role == task->wanted) && dtype_in(tensor->dtype, HALVES);
        if (widens && role != task->wanted && role != CONV_WEIGHTS)
            tensor->data = (void *)floats_of(arena, tensor);
        else if (widens || role == CONV_WEIGHTS)
            tensor->data = arena_buffer(arena, tensor_size(tensor), widens ? 2 : 1);
        tensor->dtype = widens ? DTYPE_F32 : tensor->dtype;
        if (role != CONV_WEIGHTS)
            conv.widths[role] = task->groups * task->channels[role];
    }
    const Tensor *sums = &conv.tensors[task->wanted];
    fill_elements(dtype_size(sums->dtype), sums->data, ZERO_ELEMENT, tensor_count(sums));
    if (has_terms)
        add_up(&conv);
    if (task->wanted == CONV_WEIGHTS)
        move_taps(&conv, result, false);
    else if (result->dtype == DTYPE_F64)
        finish_doubles(&conv);
    else
        epilogue_finish_all(&task->epilogue, sums);
}

bool conv_suits_taps(const ConvTask *task) {
    enum { SMALL_PLANE = 64, MANY_CHANNELS = 128, MANY_GROUPS = 16 };
    const Shape *positions = &task->tensors[CONV_POSITIONS].shape;
    int64_t inputs = task->channels[CONV_IMAGES], outputs = task->channels[CONV_POSITIONS];
    if (task->wanted != CONV_WEIGHTS)
        return false;
    if (task->groups > 1)
        return task->groups >= MANY_GROUPS && inputs * outputs == 1;
    return MIN(inputs, outputs) >= MANY_CHANNELS &&
           shape_span(positions, 1, positions->rank - 1) <= SMALL_PLANE;
}
