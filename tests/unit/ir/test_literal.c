#include "ir/literal.h"
#include "support.h"

static const Literal *literal_of(Arena *arena, const char *text) {
    Model *model = parse(arena, arena_format(arena, "graph () { w: %s return }", text));
    return value_named(model, "w")->initializer;
}

TEST(literal, counts_elements_without_overflow) {
    const int64_t huge = (int64_t)1 << 32;
    cr_assert_eq(dims_count(NULL, 0), 1);
    cr_assert_eq(dims_count((int64_t[]){huge, 0, 3}, 3), 0);
    ASSERT_FAILS("negative (-1)", dims_count((int64_t[]){0, -1}, 2));
    ASSERT_FAILS("too large", dims_count((int64_t[]){0, huge, huge}, 3));
    cr_assert_eq(literal_size(literal_of(arena, "int4[3] = {...}")), 2);
}

TEST(literal, narrows_as_it_is_read) {
    const Literal *wide = literal_of(arena, "fp32[1100000] = {1, 0.1, 1e5}");
    const Literal *narrow = literal_retyped(arena, wide, DTYPE_F16);
    cr_assert_eq(narrow->bytes.data, wide->bytes.data);
    cr_assert_eq(literal_size(narrow), 2200000);
    const uint16_t expected[] = {0x3c00, 0x2e66, 0x7c00}, *halves = literal_elements(arena, narrow);
    float *floats = NEW_ARRAY(arena, float, narrow->count);
    literal_read_floats(narrow, 1, narrow->count - 1, floats + 1);
    for (int64_t i = 1; i < narrow->count; i++)
        if (halves[i] != expected[i % 3] || floats[i] != half_to_float(HALF_FP16, halves[i]))
            fail("element %d is wrong", (int)i);
}

TEST(literal, keeps_a_rounding_when_widened_again) {
    const Literal *narrow = literal_retyped(arena, literal_of(arena, "fp32 = {0.1}"), DTYPE_BF16);
    const float *again = literal_elements(arena, literal_retyped(arena, narrow, DTYPE_F32));
    cr_assert_eq(*again, 0x1.9ap-4F);
}

TEST(literal, aligns_its_elements) {
    Literal *literal = literal_new(arena, DTYPE_U8, 1, (int64_t[]){5}, (uint8_t[]){9, 7, 0, 0, 0});
    *literal = (Literal){DTYPE_I32, DTYPE_I32, .count = 1, .bytes = {literal->bytes.data + 1, 4}};
    const int32_t *elements = literal_elements(arena, literal);
    cr_assert((uintptr_t)elements % sizeof *elements == 0 && *elements == 7);
}

static const float *dense(Arena *arena, const char *indices) {
    const char *text = arena_format(arena, "fp32[2,3] = sparse(fp32[2] {5, 7}, %s)", indices);
    return literal_elements(arena, literal_of(arena, text));
}

TEST(literal, spreads_a_sparse_tensor) {
    const float expected[] = {0, 5, 0, 0, 0, 7};
    cr_assert_arr_eq(dense(arena, "int64[2] {1, 5}"), expected, sizeof expected);
    cr_assert_arr_eq(dense(arena, "int64[2,2] {0, 1, 1, 2}"), expected, sizeof expected);
    ASSERT_FAILS("index 6 is outside", dense(arena, "int64[2] {1, 6}"));
    ASSERT_FAILS("index 3 is outside", dense(arena, "int64[2,2] {0, 3}"));
    ASSERT_FAILS("index -1 is outside", dense(arena, "int64[2] {-1}"));
    ASSERT_FAILS("do not match", dense(arena, "int64[3] {1}"));
    ASSERT_FAILS("do not match", dense(arena, "int32[2] {1}"));
}
