#include "base/parallel.h"
#include "ops/tensor.h"
#include "support.h"

// Elements of a type, from the text form's list of values.
static const void *elements(Arena *arena, DType dtype, int count, const char *values) {
    const char *source = arena_format(arena, "graph () { w: %s[%d] = {%s} return }",
                                      dtype_name(dtype), count, values);
    return literal_elements(arena, value_named(parse(arena, source), "w")->initializer);
}

static void check(Arena *arena, int count, DType from, const char *values, DType to,
                  const char *expected) {
    void *got = arena_array(arena, (size_t)count, dtype_size(to));
    convert_elements(to, got, from, elements(arena, from, count, values), count);
    cr_assert_arr_eq(got, elements(arena, to, count, expected), (size_t)count * dtype_size(to),
                     "%s {%s} as %s is not {%s}", dtype_name(from), values, dtype_name(to),
                     expected);
}

TEST(convert_elements, keeps_small_numbers_between_all_types) {
    for (DType from = DTYPE_F32; from < DTYPE_COUNT; from++)
        for (DType to = DTYPE_F32; to < DTYPE_COUNT; to++) {
            if (!dtype_in(from, RUNNABLE) || !dtype_in(to, RUNNABLE))
                continue;
            const char *values = from == DTYPE_BOOL ? "1, 0, 1" : "1, 0, 127";
            check(arena, 600, from, values, to, to == DTYPE_BOOL ? "1, 0, 1" : values);
        }
}

TEST(convert_elements, truncates_and_saturates_floats) {
    const char *reals = "2.9, -2.9, -0.5, 1e30, -inf, nan";
    check(arena, 6, DTYPE_F32, reals, DTYPE_I8, "2, -2, 0, 127, -128, 0");
    check(arena, 6, DTYPE_BF16, reals, DTYPE_U16, "2, 0, 0, 65535, 0, 0");
    check(arena, 6, DTYPE_F16, reals, DTYPE_I32, "2, -2, 0, 2147483647, -2147483648, 0");
    check(arena, 6, DTYPE_F64, reals, DTYPE_U64, "2, 0, 0, 18446744073709551615, 0, 0");
    check(arena, 3, DTYPE_F64, "0x1p63, -0x1p63, 0x1.fffffffffffffp62", DTYPE_I64,
          "9223372036854775807, -9223372036854775808, 9223372036854774784");
    check(arena, 4, DTYPE_F64, "-0.0, 1e-300, nan, -inf", DTYPE_BOOL, "0, 1, 1, 1");
}

TEST(convert_elements, wraps_integers) {
    check(arena, 3, DTYPE_I32, "256, -1, 200", DTYPE_U8, "0, 255, 200");
    check(arena, 3, DTYPE_I32, "256, -1, 200", DTYPE_I8, "0, -1, -56");
    check(arena, 3, DTYPE_I32, "256, -1, 0", DTYPE_BOOL, "1, 1, 0");
    check(arena, 1, DTYPE_I8, "-1", DTYPE_U64, "18446744073709551615");
    check(arena, 1, DTYPE_U32, "4294967295", DTYPE_I64, "4294967295");
}

// Each value lies just above a tie, and a wider type on the way would round it onto the tie.
TEST(convert_elements, rounds_once) {
    check(arena, 1, DTYPE_F64, "0x1.0020000001p0", DTYPE_F16, "0x1.004p0");
    check(arena, 1, DTYPE_I32, "16842753", DTYPE_BF16, "0x1.02p24");
    check(arena, 1, DTYPE_I64, "1152921573326323713", DTYPE_F32, "0x1.000002p60");
    check(arena, 1, DTYPE_U64, "9223372586610589697", DTYPE_F32, "0x1.000002p63");
}

TEST(convert_elements, overflows_to_infinity_on_any_threads) {
    parallel_set_threads(3);
    check(arena, 100003, DTYPE_I64, "65519, 65520, -70000", DTYPE_F16, "65504, inf, -inf");
    check(arena, 100003, DTYPE_BF16, "1.5, 1e5, -1e-20", DTYPE_F16, "1.5, inf, -0.0");
}
