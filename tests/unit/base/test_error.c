#include <errno.h>

#include "support.h"

TEST(error, carries_a_status_and_a_message) {
    ASSERT_FAILS("axis 3", fail("axis %d", 3));
    cr_assert_eq(last_failure.status, STATUS_INVALID);
    ASSERT_FAILS("no such flag", fail_as(STATUS_USAGE, "no such %s", "flag"));
    cr_assert_eq(last_failure.status, STATUS_USAGE);
    ASSERT_FAILS("cannot open a: No such file", errno = ENOENT, fail_errno("cannot open %s", "a"));
    cr_assert_eq(last_failure.status, STATUS_IO);
}

static void fail_within_subjects(const char *outer_text, const char *inner_text) {
    Subject outer, closed, inner;
    subject_open_text(&outer, outer_text);
    subject_open_text(&closed, "finished");
    subject_close(&closed);
    subject_open_text(&inner, inner_text);
    fail("the cause");
}

TEST(error, begins_with_the_open_subjects) {
    Subject beyond_the_trap;
    subject_open_text(&beyond_the_trap, "the caller's");
    ASSERT_FAILS("", fail_within_subjects("model.onnx", "node 'a'"));
    cr_assert_str_eq(last_failure.message, "model.onnx: node 'a': the cause");
    subject_close(&beyond_the_trap);
}

TEST(error, shows_the_cause_after_long_subjects) {
    const char *huge = arena_format(arena, "%0*d", 3 * MESSAGE_SIZE, 0);
    ASSERT_FAILS(": the cause", fail_within_subjects(huge, huge));
    ASSERT_FAILS("000", fail("%s", huge));
    cr_assert_eq(strlen(last_failure.message), MESSAGE_SIZE - 1);
}

TEST(error, is_one_line_without_control_characters) {
    ASSERT_FAILS("a?b: ?[2J?: the cause", fail_within_subjects("a\nb", "\x1b[2J\x7f"));
}

static void fail_after_an_inner_failure(void) {
    ASSERT_FAILS("inner", fail("inner"));
    fail("outer");
}

TEST(error, springs_the_innermost_trap_alone) {
    ASSERT_FAILS("outer", fail_after_an_inner_failure());
}

static void count(void *counter) {
    ++*(int *)counter;
}

TEST(error, frees_scratch_arenas_either_way) {
    int *freed = NEW(arena, int);
    ASSERT_FAILS("stop", arena_defer(scratch_arena(), count, freed), fail("stop"));
    cr_assert_eq(*freed, 1);

    Trap trap;
    if (setjmp(*trap_arm(&trap)))
        fail("%s", trap.failure.message);
    arena_defer(scratch_arena(), count, freed);
    Arena *kept = scratch_arena();
    arena_defer(kept, count, freed);
    arena_move(kept, NULL);
    trap_disarm(&trap);
    cr_assert_eq(*freed, 2);
    arena_free(kept);
    cr_assert_eq(*freed, 3);
}
