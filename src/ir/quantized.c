#include "ir/quantized.h"

#include "base/vectorize.h"
#include "ir/codes.h"

enum { PIECE = 1024 };

Literal *quantized_new(Arena *arena, DType dtype, const Quantization *quantization) {
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < quantization->rank; axis++)
        dims[axis] = quantization->axes[axis].size;
    Literal *literal = literal_without_data(arena, dtype, (size_t)quantization->rank, dims);
    literal->held_as = quantization->codes->held_as;
    literal->quantization = arena_copy(arena, quantization, 1, sizeof *quantization);
    return literal;
}

static bool has_own_axes(const Literal *literal) {
    bool has = literal->rank == (size_t)literal->quantization->rank;
    for (size_t axis = 0; has && axis < literal->rank; axis++)
        has = literal->dims[axis] == literal->quantization->axes[axis].size;
    return has;
}

Literal *quantized_transposed(Arena *arena, const Literal *literal, const int64_t *order) {
    if (!has_own_axes(literal))
        return NULL;
    Quantization transposed = *literal->quantization;
    for (int axis = 0; axis < transposed.rank; axis++)
        transposed.axes[axis] = literal->quantization->axes[order[axis]];
    return quantized_new(arena, literal->dtype, &transposed);
}

Literal *quantized_cropped(Arena *arena, const Literal *literal, const int64_t *dims) {
    if (!has_own_axes(literal))
        return NULL;
    Quantization cropped = *literal->quantization;
    for (int axis = 0; axis < cropped.rank; axis++)
        cropped.axes[axis].size = dims[axis];
    return quantized_new(arena, literal->dtype, &cropped);
}

Literal *quantized_rounded_to(Arena *arena, const Literal *literal, DType half) {
    Quantization *quantization = arena_copy(arena, literal->quantization, 1, sizeof *quantization);
    quantization->rounded_to = half;
    Literal *rounded = arena_copy(arena, literal, 1, sizeof *literal);
    rounded->quantization = quantization;
    return rounded;
}

QuantizedPlace quantized_place(const Quantization *quantization, int64_t element) {
    QuantizedPlace place = {0};
    for (int i = quantization->rank - 1; i >= 0 && element > 0; i--) {
        const QuantizedAxis *axis = &quantization->axes[i];
        int64_t index = element % axis->size;
        place.code += index * axis->code_stride;
        place.parameter += index / axis->block * axis->parameter_stride;
        element /= axis->size;
    }
    return place;
}

bool quantized_has_rows(const Quantization *quantization, int64_t length) {
    int64_t span = 1;
    for (int axis = quantization->rank - 1; axis >= 0 && span < length; axis--)
        span *= quantization->axes[axis].size;
    return span == length;
}

// ---- Reading

static float value_at(const Literal *literal, int64_t i) {
    DType held = literal->held_as;
    const uint8_t *bytes = literal->bytes.data;
    if (dtype_in(held, CODE_TYPES))
        return code_values(held)[code_at(bytes, dtype_bits(held), i)];
    if (held == DTYPE_F32) {
        float single;
        memcpy(&single, bytes + (size_t)i * sizeof single, sizeof single);
        return single;
    }
    uint16_t half;
    memcpy(&half, bytes + (size_t)i * sizeof half, sizeof half);
    return half_to_float(half_format(held), half);
}

float quantized_scale(const Quantization *quantization, int64_t parameter) {
    return value_at(quantization->scale, parameter);
}

float quantized_zero(const Quantization *quantization, int64_t parameter) {
    return quantization->zero ? value_at(quantization->zero, parameter)
                              : (float)quantization->common_zero;
}

// The values of at most PIECE elements of a literal, which lie `stride` apart.
VECTORIZED static void read_values(const Literal *literal, int64_t first, int64_t stride,
                                   int64_t count, float *restrict values) {
    DType held = literal->held_as;
    if (!dtype_in(held, CODE_TYPES)) {
        if (stride == 1 && held == DTYPE_F32)
            memcpy(values, literal->bytes.data + (size_t)first * sizeof *values,
                   (size_t)count * sizeof *values);
        else if (stride == 1)
            half_widen(half_format(held), values,
                       literal->bytes.data + (size_t)first * sizeof(uint16_t), (size_t)count);
        for (int64_t i = 0; stride != 1 && i < count; i++)
            values[i] = value_at(literal, first + i * stride);
        return;
    }
    uint8_t codes[PIECE];
    unsigned bits = dtype_bits(held);
    if (stride == 1)
        codes_unpack(codes, literal->bytes.data, bits, first, count);
    for (int64_t i = 0; stride != 1 && i < count; i++)
        codes[i] = code_at(literal->bytes.data, bits, first + i * stride);
    const float *table = dtype_in(held, MINIFLOATS) ? code_values(held) : NULL;
    int sign = (int)code_sign(held);
    for (int64_t i = 0; table && i < count; i++)
        values[i] = table[codes[i]];
    for (int64_t i = 0; !table && i < count; i++)
        values[i] = (float)((codes[i] ^ sign) - sign);
}

// At most PIECE elements along the last axis.
VECTORIZED static void read_run(const Quantization *quantization, int64_t first, int64_t count,
                                float *restrict values) {
    const QuantizedAxis axis = quantization->axes[quantization->rank - 1];
    QuantizedPlace place = quantized_place(quantization, first);
    read_values(quantization->codes, place.code, axis.code_stride, count, values);
    int64_t block = axis.parameter_stride ? axis.block : axis.size;
    int64_t skipped = first % axis.size % block, blocks = (skipped + count - 1) / block + 1;
    float scales[PIECE], zeros[PIECE];
    read_values(quantization->scale, place.parameter, axis.parameter_stride, blocks, scales);
    if (quantization->zero)
        read_values(quantization->zero, place.parameter, axis.parameter_stride, blocks, zeros);
    for (int64_t b = 0; !quantization->zero && b < blocks; b++)
        zeros[b] = (float)quantization->common_zero;
    for (int64_t i = 0; block == 1 && i < count; i++)
        values[i] = (values[i] - zeros[i]) * scales[i];
    for (int64_t b = 0; block > 1 && b < blocks; b++)
        for (int64_t i = MAX(b * block - skipped, 0), end = MIN((b + 1) * block - skipped, count);
             i < end; i++)
            values[i] = (values[i] - zeros[b]) * scales[b];
}

// Joins the last axes where they are one run of codes with one scale, as a filter's are.
static Quantization with_long_runs(Quantization quantization) {
    for (; quantization.rank > 1; quantization.rank--) {
        QuantizedAxis *last = &quantization.axes[quantization.rank - 1], *outer = last - 1;
        if (last->parameter_stride || outer->parameter_stride ||
            outer->code_stride != last->size * last->code_stride)
            break;
        *outer = (QuantizedAxis){outer->size * last->size, last->code_stride, 1, 0};
    }
    return quantization;
}

void round_through(DType half, float *values, int64_t count) {
    uint16_t halves[PIECE];
    for (int64_t done = 0; done < count; done += PIECE) {
        size_t piece = (size_t)MIN(count - done, PIECE);
        half_narrow(half_format(half), halves, values + done, piece);
        half_widen(half_format(half), values + done, halves, piece);
    }
}

void quantized_read(const Quantization *quantization, int64_t first, int64_t count, DType dtype,
                    void *elements) {
    const Quantization joined = with_long_runs(*quantization);
    int64_t length = joined.axes[joined.rank - 1].size;
    for (int64_t done = 0, run; done < count; done += run) {
        run = MIN(MIN(count - done, PIECE), length - (first + done) % length);
        float buffer[PIECE], *values = dtype == DTYPE_F32 ? (float *)elements + done : buffer;
        read_run(&joined, first + done, run, values);
        if (joined.rounded_to)
            round_through(joined.rounded_to, values, run);
        if (dtype != DTYPE_F32)
            half_narrow(half_format(dtype), (uint16_t *)elements + done, values, (size_t)run);
    }
}
