#include "ops/op.h"
#include "support.h"

static PrecisionClass class_of(Arena *arena, const char *equation) {
    Model *model = parse(
        arena,
        arena_format(arena, "opset 17 graph (x: fp32) { y = Einsum<equation=\"%s\">(x) return y }",
                     equation));
    return op_find("", "Einsum")->classify(producer_of(model, "y"));
}

TEST(einsum, is_classed_by_what_it_sums) {
    cr_expect_eq(class_of(arena, "bij, bjk -> bik"), CLASS_ALLOW);
    cr_expect_eq(class_of(arena, "...ij,...jk"), CLASS_ALLOW);
    cr_expect_eq(class_of(arena, "ij->i"), CLASS_DENY);
    cr_expect_eq(class_of(arena, "ii"), CLASS_DENY);
    cr_expect_eq(class_of(arena, "ij,i->i"), CLASS_DENY);
    cr_expect_eq(class_of(arena, "ii->i"), CLASS_FOLLOW);
    cr_expect_eq(class_of(arena, "i,j"), CLASS_FOLLOW);
    cr_expect_eq(class_of(arena, "ij,ij->ji"), CLASS_FOLLOW);
}
