// What the unit tests share.
#pragma once

#include <criterion/criterion.h>

#include "base/arena.h"

// A Criterion test whose body has an `arena`, and runs under a trap: an unexpected fail() fails
// the test with its message.
#define TEST(suite, name)                                                                          \
    static void suite##_##name(Arena *arena);                                                      \
    Test(suite, name) {                                                                            \
        run_trapped(suite##_##name);                                                               \
    }                                                                                              \
    static void suite##_##name(__attribute__((unused)) Arena *arena)
void run_trapped(void (*body)(Arena *));

// Asserts that the statement fails with `words` in its message. `last_failure` then holds it.
#define ASSERT_FAILS(words, ...)                                                                   \
    do {                                                                                           \
        Trap expected;                                                                             \
        if (!setjmp(*trap_arm(&expected))) {                                                       \
            __VA_ARGS__;                                                                           \
            trap_disarm(&expected);                                                                \
        }                                                                                          \
        last_failure = expected.failure;                                                           \
        check_last_failure(words, __FILE__, __LINE__);                                             \
    } while (0)
extern Failure last_failure;
void check_last_failure(const char *words, const char *file, int line);
