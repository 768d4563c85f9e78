// Protobuf's wire format, read with every length checked. Readers consume the front of `rest`.
#pragma once

#include "base/input_file.h"

typedef enum {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_DELIMITED = 2,
    WIRE_FIXED32 = 5,
} WireType;

typedef enum { WIRE_OK, WIRE_CUT_SHORT, WIRE_MALFORMED } WireStatus;

typedef struct {
    uint32_t number;
    WireType type;
    Bytes value; // still encoded, without the tag or a length
} WireField;

WireStatus wire_varint(Bytes *rest, uint64_t *value);
WireStatus wire_field(Bytes *rest, WireField *field);
