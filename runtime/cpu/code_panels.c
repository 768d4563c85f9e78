#include "runtime/cpu/code_panels.h"

#include <inttypes.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "runtime/cpu/blocked.h"

// The place of an element is that of its column plus that of its step of the depth.
typedef struct {
    const PanelMatrix *matrix;
    int64_t columns, depth;
    QuantizedPlace *steps;
    int64_t block; // steps that share a scale; 0 if the panels cannot hold the matrix
} Places;

static int64_t block_of(const QuantizedPlace *steps, int64_t depth) {
    int64_t block = 1;
    while (block < depth && steps[block].parameter == steps[0].parameter)
        block++;
    for (int64_t k = block; k < depth; k++)
        if (block % MOST_CODES_PER_WORD != 0 ||
            steps[k].parameter != steps[k - k % block].parameter)
            return 0;
    return block;
}

static Places places_of(Arena *arena, const PanelMatrix *matrix) {
    const View *plain = &matrix->plain;
    int64_t columns = plain->shape.dims[matrix->order[0]];
    Places places = {matrix, columns, shape_count(&plain->shape) / columns};
    int64_t stride = plain->strides[matrix->order[0]];
    if (!quantized_has_rows(matrix->literal->quantization, stride) ||
        !quantized_has_rows(matrix->literal->quantization, stride * columns))
        return places;
    places.steps = NEW_ARRAY(arena, QuantizedPlace, places.depth);
    for (int64_t k = 0; k < places.depth; k++) {
        int64_t element = 0, rest = k;
        for (int i = plain->shape.rank - 1; i > 0; i--) {
            int axis = matrix->order[i];
            element += rest % plain->shape.dims[axis] * plain->strides[axis];
            rest /= plain->shape.dims[axis];
        }
        places.steps[k] = quantized_place(matrix->literal->quantization, element);
    }
    places.block = block_of(places.steps, places.depth);
    return places;
}

bool fits_code_panels(const PanelMatrix *matrix) {
    Arena *scratch = scratch_arena();
    bool fits = places_of(scratch, matrix).block > 0;
    arena_free(scratch);
    return fits;
}

// ---- Filling

typedef struct {
    Places places;
    CodePanel first;
    int64_t width;
} Filling;

// `bits` is the panel's, and `held_bits` the model's. A 6-bit float gains two bits of mantissa.
INLINED void fill_words(const Filling *job, uint32_t *words, const QuantizedPlace *columns,
                        int64_t count, unsigned bits, unsigned held_bits) {
    const Literal *codes = job->places.matrix->literal->quantization->codes;
    const int64_t per_word = 32 / bits, depth = job->places.depth;
    // Flipping its sign bit makes a signed code count from 0.
    const uint32_t signs = UINT32_MAX / ((1U << bits) - 1) * code_sign(codes->held_as);
    for (int64_t k = 0; k < depth; k += per_word, words += job->width) {
        const QuantizedPlace *steps = job->places.steps + k;
        int64_t length = MIN(per_word, depth - k);
        bool is_run = length == per_word && bits == held_bits;
        for (int64_t i = 1; i < length; i++)
            is_run &= steps[i].code == steps[0].code + i;
        for (int64_t j = 0; j < count; j++) {
            uint32_t word = 0;
            int64_t first_bit = (columns[j].code + steps[0].code) * bits;
            if (is_run && first_bit % 8 == 0)
                memcpy(&word, codes->bytes.data + first_bit / 8, sizeof word);
            else
                for (int64_t i = 0; i < length; i++)
                    word |= (uint32_t)code_at(codes->bytes.data, held_bits,
                                              columns[j].code + steps[i].code)
                            << (i * bits + bits - held_bits);
            words[j] = word ^ signs;
        }
    }
}

static void store_parameter(const void *table, DType dtype, int64_t i, float value) {
    if (dtype == DTYPE_F32)
        ((float *)table)[i] = value;
    else
        ((uint16_t *)table)[i] = half_from_float(half_format(dtype), value);
}

static void fill_parameters(const Filling *job, const CodePanel *panel,
                            const QuantizedPlace *columns, int64_t count) {
    const Quantization *from = job->places.matrix->literal->quantization;
    float sign = (float)code_sign(from->codes->held_as);
    for (int64_t b = 0; b * panel->block < job->places.depth; b++)
        for (int64_t j = 0; j < count; j++) {
            int64_t at = columns[j].parameter + job->places.steps[b * panel->block].parameter;
            store_parameter(panel->scales, panel->scale_type, b * job->width + j,
                            quantized_scale(from, at));
            if (b == 0 || from->zero)
                store_parameter(panel->zeros, panel->zero_type, b * job->width + j,
                                quantized_zero(from, at) + sign);
        }
}

// The kernels know finite codes alone, so any other makes the scale of its block NaN.
static void mark_non_finite(const Filling *job, const CodePanel *panel, int64_t count) {
    const float *values = code_values(job->places.matrix->literal->quantization->codes->held_as);
    for (int64_t k = 0; k < job->places.depth; k++) {
        const uint32_t *words = panel->words + k / 4 * job->width;
        for (int64_t j = 0; j < count; j++)
            if (!isfinite(values[words[j] >> k % 4 * 8 & UINT8_MAX]))
                store_parameter(panel->scales, panel->scale_type, k / panel->block * job->width + j,
                                NAN);
    }
}

static void fill_panels(void *context, int64_t begin, int64_t end) {
    const Filling *job = context;
    const PanelMatrix *matrix = job->places.matrix;
    unsigned held_bits = dtype_bits(matrix->literal->quantization->codes->held_as);
    for (int64_t p = begin; p < end; p++) {
        budget_check();
        CodePanel panel = code_panel_at(&job->first, p);
        QuantizedPlace columns[WIDEST_PANEL];
        int64_t count = MIN(job->places.columns - p * job->width, job->width);
        for (int64_t j = 0; j < count; j++)
            columns[j] =
                quantized_place(matrix->literal->quantization,
                                (p * job->width + j) * matrix->plain.strides[matrix->order[0]]);
        uint32_t *words = (uint32_t *)panel.words;
        if (count < job->width)
            memset(words, 0, (size_t)panel.size);
        if (held_bits == 2)
            fill_words(job, words, columns, count, 2, 2);
        else if (held_bits == 4)
            fill_words(job, words, columns, count, 4, 4);
        else if (held_bits == 6)
            fill_words(job, words, columns, count, 8, 6);
        else
            fill_words(job, words, columns, count, 8, 8);
        fill_parameters(job, &panel, columns, count);
        if (panel.exponent_bits && held_bits == 8)
            mark_non_finite(job, &panel, count);
    }
}

// ---- The copy

// bf16 holds every code's value exactly.
static DType parameter_type(const Literal *literal) {
    return literal && dtype_in(literal->held_as, MIXED_FLOATS) ? literal->held_as : DTYPE_BF16;
}

static CodePanel first_panel(PackedWeights *weights, const Places *places, int64_t width) {
    const Quantization *from = places->matrix->literal->quantization;
    DType held = from->codes->held_as;
    CodePanel panel = {.bits = dtype_bits(held) == 6 ? 8 : dtype_bits(held),
                       .block = places->block,
                       .zeros_step = from->zero ? width : 0,
                       .scale_type = parameter_type(from->scale),
                       .zero_type = parameter_type(from->zero),
                       .rounded_to = from->rounded_to};
    if (dtype_in(held, MINIFLOATS)) {
        panel.exponent_bits = dtype_bits(held) - 1 - (unsigned)minifloat_mantissa_bits(held);
        panel.least_normal = code_values(held)[1 << minifloat_mantissa_bits(held)];
    }
    int64_t blocks = divide_up(places->depth, places->block);
    int64_t scales_at = divide_up(places->depth, 32 / panel.bits) * width * 4;
    int64_t zeros_at = scales_at + blocks * width * (int64_t)dtype_size(panel.scale_type);
    int64_t end =
        zeros_at + (from->zero ? blocks : 1) * width * (int64_t)dtype_size(panel.zero_type);
    panel.size = divide_up(end, CACHE_LINE) * CACHE_LINE;
    char *bytes =
        weights_allocate(weights, (size_t)(panel.size * divide_up(places->columns, width)));
    panel.words = (const uint32_t *)bytes;
    panel.scales = bytes + scales_at;
    panel.zeros = bytes + zeros_at;
    return panel;
}

// Each use of a weight may have a literal of its own, so the copy goes by what that describes.
static const char *identity_of(Arena *arena, const PanelMatrix *matrix) {
    const Quantization *from = matrix->literal->quantization;
    const Literal *parts[] = {from->codes, from->scale, from->zero};
    Text text = text_new(arena);
    text_add(&text, "codes %d %d %d", matrix->order[0], from->rounded_to, from->common_zero);
    for (size_t i = 0; i < COUNT_OF(parts) && parts[i]; i++)
        text_add(&text, " %p %d", (const void *)parts[i]->bytes.data, parts[i]->held_as);
    for (const QuantizedAxis *axis = from->axes; axis < from->axes + from->rank; axis++)
        text_add(&text, " %" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64, axis->size,
                 axis->code_stride, axis->block, axis->parameter_stride);
    return text.chars;
}

static void evict(const Literal *literal) {
    if (literal)
        input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
}

const Packed *pack_code_panels(PackedWeights *weights, const PanelMatrix *matrix, int64_t width) {
    Arena *scratch = scratch_arena();
    WeightSource source = {NULL, matrix->plain, identity_of(scratch, matrix)};
    const Packed *packed = weights_find(weights, &source);
    if (!packed) {
        Filling job = {places_of(scratch, matrix), .width = width};
        job.first = first_panel(weights, &job.places, width);
        parallel_for(divide_up(job.places.columns, width), grain_for(job.places.depth * width),
                     fill_panels, &job);
        evict(matrix->literal->quantization->codes);
        evict(matrix->literal->quantization->scale);
        evict(matrix->literal->quantization->zero);
        CodePanel *first = weights_allocate(weights, sizeof *first);
        *first = job.first;
        packed = weights_keep(weights, &source, (Packed){DTYPE_F32, .description = first});
    }
    arena_free(scratch);
    return packed;
}
