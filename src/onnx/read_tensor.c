// Tensors become Literals. Whichever field held the data, a Literal has it as raw_data would.
#include <inttypes.h>

#include "onnx/read.h"
#include "onnx/wire.h"

static _Noreturn void fail_count(const Literal *literal, size_t found, const char *unit,
                                 size_t needed) {
    fail("its data is %zu %s, but %" PRId64 " elements of %s take %zu", found, unit, literal->count,
         dtype_name(literal->dtype), needed);
}

// Sets the bits of item `i` in a zeroed stream whose items follow each other without gaps.
static void pack_item(uint8_t *stream, size_t i, unsigned bits, uint64_t item) {
    if (bits % 8 == 0) {
        memcpy(stream + i * (bits / 8), &item, bits / 8);
        return;
    }
    for (size_t bit = 0, at = i * bits; bit < bits; bit++, at++)
        stream[at / 8] |= (uint8_t)((item >> bit & 1) << at % 8);
}

// Each varint is an element or, where several elements fill a byte, such a byte.
static Payload decode_varints(Arena *arena, const Literal *literal, ProtobufCBinaryData field) {
    Payload encoded = unpacked_payload(field);
    unsigned bits = dtype_bits(literal->dtype);
    bool holds_bytes = 8 % bits == 0;
    size_t size = literal_size(literal), needed = holds_bytes ? size : (size_t)literal->count;
    // A varint takes a byte at least, so a false shape cannot claim more memory than the file has.
    size_t room = MIN(needed, encoded.bytes.size), found = 0;
    uint8_t *decoded = arena_array(arena, room, (bits + 7) / 8);
    for (Bytes rest = encoded.bytes; rest.size > 0; found++) {
        uint64_t number = 0;
        if (wire_varint(&rest, &number) != WIRE_OK)
            fail("its data is malformed");
        if (literal->dtype == DTYPE_BOOL)
            number = number != 0;
        if (found < room)
            pack_item(decoded, found, holds_bytes ? 8 : bits, number);
    }
    if (found != needed)
        fail_count(literal, found, "numbers", needed);
    input_file_evict(encoded.file, encoded.bytes.data, encoded.bytes.size);
    return (Payload){{decoded, size}, NULL};
}

static Payload read_data(Source *source, const Literal *literal, const TensorProto *proto) {
    if (proto->data_location == LOCATION_EXTERNAL)
        return read_external_data(source, proto, literal_size(literal));
    Payload raw = unpacked_payload(proto->raw_data);
    if (raw.bytes.size > 0)
        return raw;
    switch (literal->dtype) {
    case DTYPE_F32:
    case DTYPE_C64:
        return unpacked_payload(proto->float_data);
    case DTYPE_F64:
    case DTYPE_C128:
        return unpacked_payload(proto->double_data);
    case DTYPE_I64:
        return decode_varints(source->arena, literal, proto->int64_data);
    case DTYPE_U32:
    case DTYPE_U64:
        return decode_varints(source->arena, literal, proto->uint64_data);
    default:
        return decode_varints(source->arena, literal, proto->int32_data);
    }
}

const Literal *read_tensor(Source *source, const TensorProto *proto) {
    DType dtype = dtype_from_onnx(proto->data_type);
    if (dtype == DTYPE_UNKNOWN)
        fail("it has no element type");
    Literal *literal = literal_without_data(source->arena, dtype, proto->n_dims, proto->dims);
    if (dtype == DTYPE_STRING) {
        if (proto->data_location == LOCATION_EXTERNAL)
            fail("strings cannot be external data");
        if (proto->n_string_data != (size_t)literal->count)
            fail_count(literal, proto->n_string_data, "strings", (size_t)literal->count);
    } else {
        Payload data = read_data(source, literal, proto);
        if (data.bytes.size != literal_size(literal))
            fail_count(literal, data.bytes.size, "bytes", literal_size(literal));
        literal->bytes = data.bytes;
        literal->file = data.file;
    }
    LiteralOrigin origin = {.dense = proto, .data = literal->bytes.data};
    literal->origin = arena_copy(source->arena, &origin, 1, sizeof origin);
    return literal;
}

const Literal *read_sparse_tensor(Source *source, const SparseTensorProto *proto) {
    if (!proto->values)
        fail("a sparse tensor has no values");
    const Literal *values = read_tensor(source, proto->values);
    const Literal *indices = proto->indices
                                 ? read_tensor(source, proto->indices)
                                 : literal_new(source->arena, DTYPE_I64, 1, &(int64_t){0}, NULL);
    bool has_coordinates = indices->rank == 2 && indices->dims[1] == (int64_t)proto->n_dims;
    if (values->rank != 1 || indices->dtype != DTYPE_I64 ||
        !(indices->rank == 1 || has_coordinates) || indices->dims[0] != values->count)
        fail("a sparse tensor's indices do not match its values");

    Literal *literal =
        literal_without_data(source->arena, values->dtype, proto->n_dims, proto->dims);
    literal->sparse_values = values;
    literal->sparse_indices = indices;
    LiteralOrigin origin = {.sparse = proto};
    literal->origin = arena_copy(source->arena, &origin, 1, sizeof origin);
    return literal;
}
