#include "runtime/cpu/evenness.h"

#include "base/parallel.h"
#include "base/vectorize.h"

// A filter of one value and zeros counts pixels, and its sums are often compared exactly.
static bool filter_counts(const Packed *weights) {
    if (weights->description)
        return false;
    float seen = 0;
    for (int64_t i = 0; i < weights->layout.size; i++) {
        float weight =
            weights->dtype == DTYPE_F32
                ? ((const float *)weights->data)[i]
                : half_to_float(half_format(weights->dtype), ((const uint16_t *)weights->data)[i]);
        if (weight != 0 && seen != 0 && weight != seen)
            return false;
        seen = weight != 0 ? weight : seen;
    }
    return true;
}

typedef struct {
    const Layer *layer;
    uint8_t *exponents; // of each pixel's largest channel
} Survey;

VECTORIZED static void survey_pixels(void *context, int64_t begin, int64_t end) {
    enum { FRACTION_BITS = 23 };
    const Survey *survey = context;
    int64_t channels = survey->layer->window.channels;
    for (int64_t pixel = begin; pixel < end; pixel++) {
        const float *x = survey->layer->x + pixel * channels;
        int32_t largest = 0;
        for (int64_t i = 0; i < channels; i++) {
            int32_t bits;
            memcpy(&bits, x + i, sizeof bits);
            largest = MAX(bits & INT32_MAX, largest);
        }
        survey->exponents[pixel] = (uint8_t)(largest >> FRACTION_BITS);
    }
}

VECTORIZED static int largest_gap(const uint8_t *exponents, int64_t count, int64_t distance) {
    uint8_t gap = 0;
    for (int64_t i = 0; i + distance < count; i++) {
        uint8_t a = exponents[i], b = exponents[i + distance],
                apart = (uint8_t)(MAX(a, b) - MIN(a, b));
        gap = MAX(apart, gap);
    }
    return gap;
}

// The end of a line counts as the next one's neighbour, which can only cost time.
bool bears_large_tiles(const Layer *layer) {
    enum { REACH = 3, MOST_BINADES = 7 }; // from a window to the other pixels of its tile
    if (filter_counts(layer->weights))
        return false;
    const ImageWindow *window = &layer->window;
    int64_t count = window->images * window->down.input * window->across.input;
    Survey survey = {layer, arena_buffer(layer->epilogue.call->scratch, (size_t)count, 1)};
    parallel_for(count, grain_for(window->channels / 2), survey_pixels, &survey);
    for (int64_t step = 1; step <= REACH; step++) {
        int64_t down = step * window->down.dilation * window->across.input;
        if (largest_gap(survey.exponents, count, step * window->across.dilation) > MOST_BINADES ||
            (window->down.kernel > 1 && largest_gap(survey.exponents, count, down) > MOST_BINADES))
            return false;
    }
    return true;
}
