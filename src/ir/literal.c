#include "ir/literal.h"

#include <inttypes.h>

#include "base/limits.h"
#include "ir/codes.h"
#include "ir/low_rank.h"
#include "ir/quantized.h"

// Large reads go piece by piece, so that little of a mapped file is resident at a time.
enum { PIECE = 1 << 20, EVICT_FROM = 1 << 16 };

int64_t dims_count(const int64_t *dims, size_t rank) {
    const int64_t largest = (int64_t)1 << MAX_ELEMENTS_LOG2;
    int64_t product = 1;
    bool empty = false;
    for (size_t i = 0; i < rank; i++) {
        if (dims[i] < 0)
            fail("a dimension is negative (%" PRId64 ")", dims[i]);
        empty |= dims[i] == 0;
        if (__builtin_mul_overflow(product, MAX(dims[i], 1), &product) || product > largest)
            fail("the dimensions make a tensor too large: over 2^%d elements", MAX_ELEMENTS_LOG2);
    }
    return empty ? 0 : product;
}

size_t literal_size(const Literal *literal) {
    return packed_size(dtype_bits(literal->dtype), literal->count);
}

Literal *literal_without_data(Arena *arena, DType dtype, size_t rank, const int64_t *dims) {
    Literal *literal = NEW(arena, Literal);
    *literal = (Literal){dtype, dtype, rank, arena_copy(arena, dims, rank, sizeof *dims),
                         dims_count(dims, rank)};
    return literal;
}

Literal *literal_new(Arena *arena, DType dtype, size_t rank, const int64_t *dims,
                     const void *data) {
    Literal *literal = literal_without_data(arena, dtype, rank, dims);
    uint8_t *bytes = arena_copy(arena, data, (size_t)literal->count * dtype_size(dtype), 1);
    if (dtype_is_sub_byte(dtype))
        codes_pack(bytes, bytes, dtype_bits(dtype), literal->count);
    literal->bytes = (Bytes){bytes, literal_size(literal)};
    return literal;
}

Literal *literal_retyped(Arena *arena, const Literal *literal, DType dtype) {
    const Quantization *codes = literal->quantization;
    if (codes && (dtype == DTYPE_F32 || !codes->rounded_to || codes->rounded_to == dtype)) {
        Literal *rounded =
            quantized_rounded_to(arena, literal, dtype == DTYPE_F32 ? codes->rounded_to : dtype);
        rounded->dtype = dtype;
        return rounded;
    }
    Literal *retyped = arena_copy(arena, literal, 1, sizeof *literal);
    retyped->dtype = dtype;
    if (literal->sparse_values) {
        retyped->held_as = dtype;
        retyped->sparse_values = literal_retyped(arena, literal->sparse_values, dtype);
    } else if (literal->held_as != literal->dtype && !literal_is_widened(literal)) {
        // One conversion is pending already, and its rounding has to happen.
        retyped->held_as = literal->dtype;
        retyped->quantization = NULL;
        retyped->sum = NULL;
        retyped->bytes = (Bytes){literal_elements(arena, literal), literal_size(literal)};
        retyped->file = NULL;
    }
    return retyped;
}

static void convert_halves(DType to_type, uint8_t *to, DType from_type, const uint8_t *from,
                           size_t count) {
    enum { BLOCK = 1024 };
    float wide[BLOCK];
    for (size_t done = 0; done < count; done += BLOCK) {
        size_t block = MIN(count - done, BLOCK), offset = done * sizeof(uint16_t);
        half_widen(half_format(from_type), wide, from + offset, block);
        half_narrow(half_format(to_type), to + offset, wide, block);
    }
}

void literal_read(const Literal *literal, int64_t first, int64_t count, void *elements) {
    if (literal->quantization) {
        quantized_read(literal->quantization, first, count, literal->dtype, elements);
        return;
    }
    if (literal->sum) {
        low_rank_read(literal->sum, first, count, elements);
        return;
    }
    size_t size = dtype_size(literal->dtype);
    unsigned bits = dtype_bits(literal->held_as);
    for (int64_t done = 0; done < count; done += PIECE) {
        size_t piece = (size_t)MIN(count - done, PIECE);
        const uint8_t *from = literal->bytes.data + (size_t)(first + done) * bits / 8;
        uint8_t *to = (uint8_t *)elements + (size_t)done * size;
        if (dtype_is_sub_byte(literal->held_as))
            codes_unpack(to, literal->bytes.data, bits, first + done, (int64_t)piece);
        else if (literal->held_as == literal->dtype)
            memcpy(to, from, piece * size);
        else if (literal->held_as == DTYPE_F32)
            half_narrow(half_format(literal->dtype), to, from, piece);
        else if (literal->dtype == DTYPE_F32)
            half_widen(half_format(literal->held_as), to, from, piece);
        else
            convert_halves(literal->dtype, to, literal->held_as, from, piece);
        if (literal->bytes.size >= EVICT_FROM)
            input_file_evict(literal->file, from, piece * bits / 8);
    }
}

void literal_read_floats(const Literal *literal, int64_t first, int64_t count, float *floats) {
    if (literal->dtype == DTYPE_F32) {
        literal_read(literal, first, count, floats);
        return;
    }
    Arena *scratch = scratch_arena();
    uint16_t *halves = arena_buffer(scratch, (size_t)MIN(count, PIECE), sizeof *halves);
    for (int64_t done = 0; done < count; done += PIECE) {
        int64_t piece = MIN(count - done, PIECE);
        literal_read(literal, first + done, piece, halves);
        half_widen(half_format(literal->dtype), floats + done, halves, (size_t)piece);
    }
    arena_free(scratch);
}

// Sparse indices are either one flat position per value, or one coordinate per axis.
static int64_t sparse_position(const Literal *literal, const int64_t *indices, int64_t value) {
    bool flat = literal->sparse_indices->rank == 1;
    size_t axes = flat ? 1 : literal->rank;
    int64_t position = 0;
    for (size_t axis = 0; axis < axes; axis++) {
        int64_t extent = flat ? literal->count : literal->dims[axis];
        int64_t index = indices[(size_t)value * axes + axis];
        if (index < 0 || index >= extent)
            fail("sparse index %" PRId64 " is outside its tensor", index);
        position = position * extent + index;
    }
    return position;
}

static const void *dense_elements(Arena *arena, const Literal *literal) {
    const Literal *values = literal->sparse_values, *indices = literal->sparse_indices;
    int64_t per_value = indices->rank == 1 ? 1 : (int64_t)literal->rank;
    if (indices->dtype != DTYPE_I64 || indices->count != values->count * per_value)
        fail("a sparse tensor's indices do not match its values");
    size_t size = dtype_size(literal->dtype);
    if (literal->count * (int64_t)size > GIB(MAX_DENSIFIED_GIB))
        fail_as(STATUS_UNSUPPORTED, "a sparse tensor would take more than %d GiB as a dense one",
                MAX_DENSIFIED_GIB);
    uint8_t *dense = arena_array(arena, (size_t)literal->count, size);
    const int64_t *where = literal_elements(arena, indices);
    const uint8_t *stored = literal_elements(arena, values);
    for (int64_t i = 0; i < values->count; i++)
        memcpy(dense + (size_t)sparse_position(literal, where, i) * size, stored + (size_t)i * size,
               size);
    return dense;
}

const void *literal_elements(Arena *arena, const Literal *literal) {
    size_t size = dtype_size(literal->dtype);
    if (size == 0)
        fail_as(STATUS_UNSUPPORTED, "%s tensors are not supported", dtype_name(literal->dtype));
    if (literal->sparse_values)
        return dense_elements(arena, literal);
    if (literal_lies_as_tensor(literal) && (uintptr_t)literal->bytes.data % size == 0)
        return literal->bytes.data;
    void *elements = arena_buffer(arena, (size_t)literal->count, size);
    literal_read(literal, 0, literal->count, elements);
    return elements;
}
