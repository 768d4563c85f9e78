#include "ir/type.h"

#include <inttypes.h>

static const struct {
    const char *name;
    unsigned bits;
} DTYPES[DTYPE_COUNT] = {
    [DTYPE_UNKNOWN] = {"unknown", 0},
    [DTYPE_F32] = {"fp32", 32},
    [DTYPE_U8] = {"uint8", 8},
    [DTYPE_I8] = {"int8", 8},
    [DTYPE_U16] = {"uint16", 16},
    [DTYPE_I16] = {"int16", 16},
    [DTYPE_I32] = {"int32", 32},
    [DTYPE_I64] = {"int64", 64},
    [DTYPE_STRING] = {"string", 0},
    [DTYPE_BOOL] = {"bool", 8},
    [DTYPE_F16] = {"fp16", 16},
    [DTYPE_F64] = {"fp64", 64},
    [DTYPE_U32] = {"uint32", 32},
    [DTYPE_U64] = {"uint64", 64},
    [DTYPE_C64] = {"complex64", 64},
    [DTYPE_C128] = {"complex128", 128},
    [DTYPE_BF16] = {"bf16", 16},
    [DTYPE_F8E4M3FN] = {"float8e4m3fn", 8},
    [DTYPE_F8E4M3FNUZ] = {"float8e4m3fnuz", 8},
    [DTYPE_F8E5M2] = {"float8e5m2", 8},
    [DTYPE_F8E5M2FNUZ] = {"float8e5m2fnuz", 8},
    [DTYPE_U4] = {"uint4", 4},
    [DTYPE_I4] = {"int4", 4},
    [DTYPE_F4E2M1] = {"float4e2m1", 4},
    [DTYPE_F8E8M0] = {"float8e8m0", 8},
    [DTYPE_U2] = {"uint2", 2},
    [DTYPE_I2] = {"int2", 2},
    [DTYPE_F6E2M3] = {"float6e2m3", 6},
    [DTYPE_F6E3M2] = {"float6e3m2", 6},
};

DType dtype_from_onnx(int64_t number) {
    if (number < 0 || number >= DTYPE_COUNT)
        fail("element type %" PRId64 " is not one that ampc knows", number);
    return (DType)number;
}

const char *dtype_name(DType dtype) {
    return DTYPES[dtype].name;
}

unsigned dtype_bits(DType dtype) {
    return DTYPES[dtype].bits;
}

size_t dtype_size(DType dtype) {
    return (DTYPES[dtype].bits + 7) / 8;
}

const char *type_name(Arena *arena, Type type) {
    const char *name = type.container == CONTAINER_OTHER ? "other" : dtype_name(type.dtype);
    if (type_is_sequence(type))
        name = arena_format(arena, "seq(%s)", name);
    return type_is_optional(type) ? arena_format(arena, "optional(%s)", name) : name;
}
