#include "ops/fused/epilogue.h"

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"

enum { PIECE = 2048 };

void epilogue_set_shape(const OpCall *call, Shape sums) {
    const Tensor *residual = call->in[LAYER_RESIDUAL];
    call->out[0]->shape = residual ? shape_broadcast(&sums, &residual->shape) : sums;
}

Epilogue epilogue_plain(const OpCall *call, Tensor result) {
    return (Epilogue){call, result, MAX(tensor_count(&result), 1), .low = -INFINITY,
                      .high = INFINITY};
}

static const Tensor *as_fp32(const OpCall *call, const Tensor *vector) {
    if (!vector || vector->dtype == DTYPE_F32)
        return vector;
    Tensor *widened = NEW(call->scratch, Tensor);
    *widened = (Tensor){.dtype = DTYPE_F32, vector->shape};
    widened->data = vector->data ? (void *)floats_of(call->scratch, vector) : NULL;
    return widened;
}

static Epilogue whole_epilogue(const OpCall *call, Tensor result, int64_t channels) {
    Epilogue epilogue = epilogue_plain(call, result);
    epilogue.channels = channels;
    epilogue.scale = as_fp32(call, call->in[LAYER_SCALE]);
    epilogue.bias = as_fp32(call, call->in[LAYER_BIAS]);
    epilogue.residual = call->in[LAYER_RESIDUAL];
    if (call->node->def->schema) { // on a standard node, such attributes would be strays
        epilogue.low = attr_float(call->node, "low", -INFINITY);
        epilogue.high = attr_float(call->node, "high", INFINITY);
        const char *activation = attr_string(call->node, "activation", NULL);
        if (activation) {
            Formula formula = op_find("", activation)->formula(call);
            epilogue.activation = arena_copy(call->scratch, &formula, 1, sizeof formula);
        }
    }
    return epilogue;
}

static void defer(Epilogue *epilogue) {
    Tensor sums = floats_tensor(epilogue->call->scratch, epilogue->result.shape);
    *epilogue = (Epilogue){epilogue->call,     sums,
                           epilogue->channels, epilogue->scale,
                           epilogue->bias,     .low = -INFINITY,
                           .high = INFINITY,   .deferred = epilogue->result};
}

static bool residual_broadcasts(const Epilogue *epilogue) {
    int64_t count = tensor_count(epilogue->call->out[0]);
    return epilogue->residual &&
           (tensor_count(epilogue->residual) != count || tensor_count(&epilogue->result) != count);
}

// As the embedding that a diffusion model adds to one image is.
static bool residual_is_bias(const Epilogue *epilogue) {
    const Tensor *residual = epilogue->residual;
    return residual_broadcasts(epilogue) && residual->shape.rank > 0 &&
           residual->shape.dims[residual->shape.rank - 1] == epilogue->channels &&
           tensor_count(residual) == epilogue->channels &&
           tensor_count(&epilogue->result) == tensor_count(epilogue->call->out[0]);
}

static void move_residual_to_bias(Epilogue *epilogue) {
    Tensor *bias = NEW(epilogue->call->scratch, Tensor);
    *bias = floats_tensor(epilogue->call->scratch, SHAPE(epilogue->channels));
    if (epilogue->residual->data)
        floats_copy(bias->data, epilogue->residual, 0, epilogue->channels);
    for (int64_t j = 0; epilogue->bias && epilogue->bias->data && j < epilogue->channels; j++)
        ((float *)bias->data)[j] += ((const float *)epilogue->bias->data)[j];
    epilogue->bias = bias;
    epilogue->residual = NULL;
}

Epilogue epilogue_open(const OpCall *call, Tensor result, int64_t channels) {
    Epilogue epilogue = whole_epilogue(call, result, channels);
    if (residual_is_bias(&epilogue))
        move_residual_to_bias(&epilogue);
    if (residual_broadcasts(&epilogue))
        defer(&epilogue);
    return epilogue;
}

void epilogue_require_fp32(Epilogue *epilogue) {
    if (epilogue->result.dtype != DTYPE_F32 ||
        (epilogue->residual && epilogue->residual->dtype != DTYPE_F32))
        defer(epilogue);
}

void epilogue_close(const Epilogue *epilogue) {
    if (!epilogue->deferred.dtype)
        return;
    const OpCall *call = epilogue->call;
    const Tensor *sums = &epilogue->result;
    Epilogue rest = whole_epilogue(call, epilogue->deferred, epilogue->channels);
    rest.scale = rest.bias = NULL;
    if (residual_is_bias(&rest))
        rest.residual = NULL;
    if (residual_broadcasts(&rest)) {
        apply_to(call->out[0], (const Tensor *[]){sums, rest.residual}, 2,
                 op_find("", "Add")->formula(call));
        sums = call->out[0];
        rest.result = *sums;
        rest.residual = NULL;
    }
    epilogue_finish_all(&rest, sums);
}

void epilogue_activate(const Epilogue *epilogue, float *values, int64_t count) {
    const Formula *formula = epilogue->activation;
    if (formula)
        fused_function(formula)(&(Row){{values}, values, count, formula->alpha, formula->beta});
}

VECTORIZED static void scale_and_shift(const Epilogue *epilogue, float *restrict sums,
                                       int64_t channel, int64_t count) {
    const float *scale = epilogue->scale ? epilogue->scale->data : NULL;
    const float *bias = epilogue->bias ? epilogue->bias->data : NULL;
    for (int64_t run; count > 0; sums += run, count -= run, channel = 0) {
        run = MIN(epilogue->channels - channel, count);
        for (int64_t j = 0; scale && j < run; j++)
            sums[j] *= scale[channel + j];
        for (int64_t j = 0; bias && j < run; j++)
            sums[j] += bias[channel + j];
    }
}

// The clamp keeps NaN.
VECTORIZED static void add_and_clamp(const Epilogue *epilogue, float *restrict sums, int64_t first,
                                     int64_t count) {
    float buffer[PIECE], low = epilogue->low, high = epilogue->high;
    for (int64_t done = 0; epilogue->residual && done < count; done += PIECE) {
        int64_t run = MIN(count - done, PIECE);
        const float *residual = floats_read(epilogue->residual, first + done, run, buffer);
        for (int64_t j = 0; j < run; j++)
            sums[done + j] += residual[j];
    }
    if (low > -INFINITY || high < INFINITY)
        for (int64_t j = 0; j < count; j++)
            sums[j] = MIN(high, MAX(low, sums[j]));
}

void epilogue_finish(const Epilogue *epilogue, float *sums, int64_t first, int64_t count) {
    if (epilogue->scale || epilogue->bias)
        scale_and_shift(epilogue, sums, first % epilogue->channels, count);
    add_and_clamp(epilogue, sums, first, count);
    epilogue_activate(epilogue, sums, count);
    floats_write(&epilogue->result, first, count, sums);
}

typedef struct {
    const Epilogue *epilogue;
    const Tensor *sums;
} Finishing;

static void finish_range(void *context, int64_t begin, int64_t end) {
    const Finishing *pass = context;
    float buffer[PIECE];
    for (; begin < end; begin += PIECE) {
        int64_t count = MIN(end - begin, PIECE);
        epilogue_finish(pass->epilogue, (float *)floats_read(pass->sums, begin, count, buffer),
                        begin, count);
    }
}

void epilogue_finish_all(const Epilogue *epilogue, const Tensor *sums) {
    if (sums->data != epilogue->result.data || epilogue_is_affine(epilogue) ||
        epilogue->activation || epilogue->low > -INFINITY || epilogue->high < INFINITY)
        parallel_for(tensor_count(sums), grain_for(2), finish_range, &(Finishing){epilogue, sums});
}
