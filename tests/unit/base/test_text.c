#include "base/text.h"
#include "support.h"

TEST(text, grows_by_any_amount) {
    Text text = text_new(arena);
    for (int i = 0; i < 200; i++)
        text_add(&text, "%c", 'a');
    text_add(&text, "%5000s", "end");
    cr_assert(text.length == 5200 && strlen(text.chars) == 5200);
    cr_assert_eq(strspn(text.chars, "a"), 200);
    cr_assert_str_eq(text.chars + 5196, " end");
}

static const char *nearest_to(const char *wanted) {
    const char *names[] = {"", "MatMulInteger", "MatMul", "Mul", "Softmax", "Softplus"};
    Nearest nearest = {wanted};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        nearest_offer(&nearest, names[i]);
    return nearest.best;
}

TEST(text, suggests_the_nearest_name) {
    cr_assert_str_eq(nearest_to("MATMUL"), "MatMul");
    cr_assert_str_eq(nearest_to("Sofmax"), "Softmax");
    cr_assert_str_eq(nearest_to("M"), "Mul");
    cr_assert_str_eq(nearest_to(arena_format(arena, "Softplus%1000s", "")), "Softplus");
}

TEST(text, matches_globs_and_names_that_look_like_them) {
    cr_assert(glob_matches("/encoder/*/MatMul", "/encoder/layer.0/query/MatMul"));
    cr_assert(glob_matches("x[0]", "x[0]") && glob_matches("x[01]", "x1"));
    cr_assert_not(glob_matches("conv", "conv1"));
}

TEST(text, keeps_letters_and_replaces_what_a_terminal_would_obey) {
    // A letter of each length; ESC, CSI and a reversal; an overlong '/', a surrogate and a stump.
    char text[] = "a\u00e9\u6f22\U0001f600|\033\302\233\342\200\256|\300\257\355\240\200\346\274";
    make_printable(text);
    cr_assert_str_eq(text, "a\u00e9\u6f22\U0001f600|\?\?\?|\?\?\?\?\?\?\?");
}
