#include "onnx/wire.h"

enum { LONGEST_VARINT = 10, LARGEST_FIELD_NUMBER = (1 << 29) - 1 };

static Bytes take(Bytes *rest, size_t size) {
    Bytes front = {rest->data, size};
    rest->data += size;
    rest->size -= size;
    return front;
}

WireStatus wire_varint(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < LONGEST_VARINT; i++) {
        if (i == rest->size)
            return WIRE_CUT_SHORT;
        *value |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
        if (rest->data[i] < 0x80) {
            take(rest, i + 1);
            return WIRE_OK;
        }
    }
    return WIRE_MALFORMED;
}

// Leaves `rest` at the value's first byte.
static WireStatus measure_value(Bytes *rest, uint64_t type, uint64_t *size) {
    switch (type) {
    case WIRE_VARINT: {
        Bytes after = *rest;
        WireStatus status = wire_varint(&after, size);
        *size = rest->size - after.size;
        return status;
    }
    case WIRE_FIXED64:
        *size = 8;
        return WIRE_OK;
    case WIRE_FIXED32:
        *size = 4;
        return WIRE_OK;
    case WIRE_DELIMITED:
        return wire_varint(rest, size);
    default:
        return WIRE_MALFORMED;
    }
}

WireStatus wire_field(Bytes *rest, WireField *field) {
    uint64_t tag = 0, size = 0;
    WireStatus status = wire_varint(rest, &tag);
    if (status != WIRE_OK)
        return status;
    if (tag >> 3 == 0 || tag >> 3 > LARGEST_FIELD_NUMBER)
        return WIRE_MALFORMED;
    status = measure_value(rest, tag & 7, &size);
    if (status != WIRE_OK)
        return status;
    if (size > rest->size)
        return WIRE_CUT_SHORT;
    *field = (WireField){(uint32_t)(tag >> 3), (WireType)(tag & 7), take(rest, size)};
    return WIRE_OK;
}
