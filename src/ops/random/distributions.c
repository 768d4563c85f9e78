// Operators that draw from a distribution.
#include <inttypes.h>
#include <math.h>

#include "base/parallel.h"
#include "ops/random/generator.h"

static void shape_from_attribute(const OpCall *call) {
    Ints dims = attr_ints(call->node, "shape");
    Shape shape = shape_from(dims.items, dims.count);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            fail("attribute 'shape' must not be negative, but is %s", shape_text(&shape).chars);
    call->out[0]->shape = shape;
}

// ---- RandomUniform

typedef struct {
    double low, width;
    double largest; // the last number of the result's type below `high`, which is excluded
} Uniform;

static void uniform_rule(const void *context, Block *block) {
    Uniform uniform = *(const Uniform *)context;
    for (int64_t i = 0; i < block->count; i++)
        block->numbers[i] = MIN(uniform.low + uniform.width * block->numbers[i], uniform.largest);
}

static double largest_below(float high, float low, DType dtype) {
    if (dtype == DTYPE_F64)
        return nextafter((double)high, (double)low);
    float largest = nextafterf(high, low);
    // Steps that double find a number that no longer rounds up to `high` in a half type.
    for (double step = (double)high - largest; dtype != DTYPE_F32 && largest > low; step *= 2) {
        uint16_t half;
        float rounded;
        convert_elements(dtype, &half, DTYPE_F32, &largest, 1);
        convert_elements(DTYPE_F32, &rounded, dtype, &half, 1);
        if (rounded < high)
            return rounded;
        largest = (float)MAX(largest - step, low);
    }
    return largest;
}

static void uniform_run(const OpCall *call) {
    float low = attr_float(call->node, "low", 0), high = attr_float(call->node, "high", 1);
    if (!isfinite(low) || !isfinite(high) || low > high)
        fail("'low' and 'high' must be finite and in order, but are %g and %g", low, high);
    Uniform uniform = {low, (double)high - low, largest_below(high, low, call->out[0]->dtype)};
    fill_randomly(call, uniform_rule, &uniform);
}

const OpDef op_RandomUniform = {"RandomUniform",
                                .traits = OP_RANDOM | OP_TAKES_HALF,
                                .precision = CLASS_DENY,
                                .result = {.attribute = "dtype", .fallback = DTYPE_F32},
                                .shape = shape_from_attribute,
                                .run = uniform_run};

const OpDef op_RandomUniformLike = {
    "RandomUniformLike",       .traits = OP_RANDOM | OP_TAKES_HALF,
    .precision = CLASS_DENY,   .result = {.attribute = "dtype", .like = INPUT(0)},
    .shape = shape_like_input, .run = uniform_run,
    .fixed_inputs = ALL_INPUTS};

// ---- RandomNormal

typedef struct {
    double mean, scale;
} Normal;

// Box and Muller's transform makes two normal numbers of two uniform ones.
static void normal_rule(const void *context, Block *block) {
    const Normal *normal = context;
    for (int64_t i = 0; i < block->count; i += 2) {
        double radius = normal->scale * sqrt(-2 * log(1 - block->numbers[i]));
        double angle = 2 * M_PI * block->numbers[i + 1];
        block->numbers[i] = normal->mean + radius * cos(angle);
        block->numbers[i + 1] = normal->mean + radius * sin(angle);
    }
}

static void normal_run(const OpCall *call) {
    Normal normal = {attr_float(call->node, "mean", 0), attr_float(call->node, "scale", 1)};
    fill_randomly(call, normal_rule, &normal);
}

const OpDef op_RandomNormal = {"RandomNormal",
                               .traits = OP_RANDOM | OP_TAKES_HALF,
                               .precision = CLASS_DENY,
                               .result = {.attribute = "dtype", .fallback = DTYPE_F32},
                               .shape = shape_from_attribute,
                               .run = normal_run};

const OpDef op_RandomNormalLike = {
    "RandomNormalLike",        .traits = OP_RANDOM | OP_TAKES_HALF,
    .precision = CLASS_DENY,   .result = {.attribute = "dtype", .like = INPUT(0)},
    .shape = shape_like_input, .run = normal_run,
    .fixed_inputs = ALL_INPUTS};

// ---- Bernoulli

static void bernoulli_rule(const void *context, Block *block) {
    double chances[BLOCK_SIZE];
    block_read(block, context, chances);
    for (int64_t i = 0; i < block->count; i++) {
        if (!(chances[i] >= 0 && chances[i] <= 1))
            fail("probabilities must lie in [0, 1], but element %" PRId64 " is %g",
                 block->first + i, chances[i]);
        block->numbers[i] = block->numbers[i] < chances[i];
    }
}

static void bernoulli_run(const OpCall *call) {
    fill_randomly(call, bernoulli_rule, call->in[0]);
}

const OpDef op_Bernoulli = {"Bernoulli",
                            .traits = OP_RANDOM | OP_TAKES_HALF,
                            .precision = CLASS_DENY,
                            .result = {.attribute = "dtype", .like = INPUT(0)},
                            .shape = shape_like_input,
                            .run = bernoulli_run,
                            .fixed_inputs = ALL_INPUTS};

// ---- Multinomial

static void multinomial_shape(const OpCall *call) {
    const Shape *shape = &call->in[0]->shape;
    int64_t samples = attr_int(call->node, "sample_size", 1);
    if (shape->rank != 2 || shape->dims[1] < 1)
        fail("the input must be [batch, classes] with a class or more, but has shape %s",
             shape_text(shape).chars);
    if (samples < 0)
        fail("attribute 'sample_size' must not be negative, but is %" PRId64, samples);
    call->out[0]->shape = SHAPE(shape->dims[0], samples);
}

typedef struct {
    double *sums; // of each row's weights, up to and including each class
    int64_t classes, samples;
} Multinomial;

static void sum_weights(void *context, int64_t begin, int64_t end) {
    const Multinomial *multinomial = context;
    for (int64_t row = begin; row < end; row++) {
        double *sums = multinomial->sums + row * multinomial->classes;
        double largest = -INFINITY, sum = 0;
        for (int64_t i = 0; i < multinomial->classes; i++)
            largest = MAX(largest, sums[i]);
        for (int64_t i = 0; i < multinomial->classes; i++)
            sums[i] = sum += exp(sums[i] - largest);
        if (isnan(sum))
            fail("row %" PRId64 " is no distribution: it holds NaN, +inf, or only -inf", row);
    }
}

// Picks the first class whose sum is above the draw, so never one of weight zero.
static void multinomial_rule(const void *context, Block *block) {
    const Multinomial *multinomial = context;
    for (int64_t i = 0; i < block->count; i++) {
        int64_t row = (block->first + i) / multinomial->samples;
        const double *sums = multinomial->sums + row * multinomial->classes;
        int64_t low = 0, high = multinomial->classes - 1;
        double draw = block->numbers[i] * sums[high];
        while (low < high) {
            int64_t middle = low + (high - low) / 2;
            if (sums[middle] > draw)
                high = middle;
            else
                low = middle + 1;
        }
        block->numbers[i] = (double)low;
    }
}

static void multinomial_run(const OpCall *call) {
    enum { WORK_PER_CLASS = 16 };
    const Tensor *logits = call->in[0];
    Multinomial multinomial = {
        .sums = arena_buffer(call->scratch, (size_t)tensor_count(logits), sizeof(double)),
        .classes = logits->shape.dims[1],
        .samples = call->out[0]->shape.dims[1],
    };
    convert_elements(DTYPE_F64, multinomial.sums, logits->dtype, logits->data,
                     tensor_count(logits));
    parallel_for(logits->shape.dims[0], grain_for(multinomial.classes * WORK_PER_CLASS),
                 sum_weights, &multinomial);
    fill_randomly(call, multinomial_rule, &multinomial);
}

const OpDef op_Multinomial = {"Multinomial",
                              .traits = OP_RANDOM | OP_TAKES_HALF,
                              .precision = CLASS_DENY,
                              .result = {.attribute = "dtype", .fallback = DTYPE_I32},
                              .shape = multinomial_shape,
                              .run = multinomial_run};
