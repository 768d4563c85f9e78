// Element types, and the types of values.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/half.h"
#include "base/text.h"

// Numbered as in ONNX.
typedef enum {
    DTYPE_UNKNOWN,
    DTYPE_F32,
    DTYPE_U8,
    DTYPE_I8,
    DTYPE_U16,
    DTYPE_I16,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_STRING,
    DTYPE_BOOL,
    DTYPE_F16,
    DTYPE_F64,
    DTYPE_U32,
    DTYPE_U64,
    DTYPE_C64,
    DTYPE_C128,
    DTYPE_BF16,
    DTYPE_F8E4M3FN,
    DTYPE_F8E4M3FNUZ,
    DTYPE_F8E5M2,
    DTYPE_F8E5M2FNUZ,
    DTYPE_U4,
    DTYPE_I4,
    DTYPE_F4E2M1,
    DTYPE_F8E8M0,
    DTYPE_U2,
    DTYPE_I2,
    DTYPE_F6E2M3,
    DTYPE_F6E3M2,
    DTYPE_COUNT,
} DType;

typedef uint32_t DTypeSet;
#define ONLY(dtype) ((DTypeSet)1 << (dtype))
enum {
    HALVES = ONLY(DTYPE_F16) | ONLY(DTYPE_BF16),
    MIXED_FLOATS = HALVES | ONLY(DTYPE_F32), // those that mixed precision moves between
    FLOATS = MIXED_FLOATS | ONLY(DTYPE_F64),
    SIGNED_INTEGERS = ONLY(DTYPE_I8) | ONLY(DTYPE_I16) | ONLY(DTYPE_I32) | ONLY(DTYPE_I64),
    UNSIGNED_INTEGERS = ONLY(DTYPE_U8) | ONLY(DTYPE_U16) | ONLY(DTYPE_U32) | ONLY(DTYPE_U64),
    INTEGERS = SIGNED_INTEGERS | UNSIGNED_INTEGERS,
    RUNNABLE = FLOATS | INTEGERS | ONLY(DTYPE_BOOL), // what kernels compute with
    MINIFLOATS = ONLY(DTYPE_F8E4M3FN) | ONLY(DTYPE_F8E4M3FNUZ) | ONLY(DTYPE_F8E5M2) |
                 ONLY(DTYPE_F8E5M2FNUZ) | ONLY(DTYPE_F8E8M0) | ONLY(DTYPE_F6E2M3) |
                 ONLY(DTYPE_F6E3M2) | ONLY(DTYPE_F4E2M1),
    SUB_BYTE_INTEGERS = ONLY(DTYPE_U4) | ONLY(DTYPE_I4) | ONLY(DTYPE_U2) | ONLY(DTYPE_I2),
    NARROW = MINIFLOATS | SUB_BYTE_INTEGERS, // the runtime only moves and converts these
    HOLDABLE = RUNNABLE | NARROW,
    CODE_TYPES = NARROW | ONLY(DTYPE_U8) | ONLY(DTYPE_I8), // see codes.h
};

static inline bool dtype_in(DType dtype, DTypeSet set) {
    return (set >> dtype) & 1;
}

static inline HalfFormat half_format(DType half) {
    return half == DTYPE_BF16 ? HALF_BF16 : HALF_FP16;
}

DType dtype_from_onnx(int64_t number); // fails on a number that ONNX does not define
const char *dtype_name(DType dtype);   // "fp32", "int64"
unsigned dtype_bits(DType dtype);      // 0 for strings
size_t dtype_size(DType dtype);        // in bytes at run time, so 1 for fewer bits; 0 for strings

static inline bool dtype_is_sub_byte(DType dtype) {
    return dtype_bits(dtype) % 8 != 0;
}

typedef enum {
    CONTAINER_TENSOR,
    CONTAINER_SEQUENCE,
    CONTAINER_OPTIONAL,
    CONTAINER_OPTIONAL_SEQUENCE,
    CONTAINER_OTHER, // maps, sparse and opaque types, deeper nesting: carried along untouched
    CONTAINER_UNKNOWN,
} Container;

typedef struct {
    Container container;
    DType dtype;
} Type;

#define UNKNOWN_TYPE ((Type){CONTAINER_UNKNOWN, DTYPE_UNKNOWN})

static inline Type tensor_type(DType dtype) {
    return (Type){CONTAINER_TENSOR, dtype};
}

static inline bool type_is_sequence(Type type) {
    return type.container == CONTAINER_SEQUENCE || type.container == CONTAINER_OPTIONAL_SEQUENCE;
}

static inline bool type_is_optional(Type type) {
    return type.container == CONTAINER_OPTIONAL || type.container == CONTAINER_OPTIONAL_SEQUENCE;
}

const char *type_name(Arena *arena, Type type); // "fp32", "seq(fp16)"
