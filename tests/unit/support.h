// What the unit tests share.
#pragma once

#include <criterion/criterion.h>

#include "ir/text.h"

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
        Trap asserted_trap;                                                                        \
        if (!setjmp(*trap_arm(&asserted_trap))) {                                                  \
            __VA_ARGS__;                                                                           \
            trap_disarm(&asserted_trap);                                                           \
        }                                                                                          \
        last_failure = asserted_trap.failure;                                                      \
        check_last_failure(words, __FILE__, __LINE__);                                             \
    } while (0)
extern Failure last_failure;
void check_last_failure(const char *words, const char *file, int line);

// Nodes keep their order, even if one uses a later one's result. No pass has run on the model.
// Failures name the line.
Model *model_from_text(Arena *arena, const char *source);
// A verified model from the text form.
Model *parse(Arena *arena, const char *source);
// Elements in the text form that look like a learned weight's: "{0.31, -0.72, ...}".
const char *noise_text(Arena *arena, int count);
// The value of that name in the main graph or a subgraph, and the node that produces it.
Value *value_named(const Model *model, const char *name);
Node *producer_of(const Model *model, const char *name);

// Asserts that the model is what the text describes, however that is laid out.
#define ASSERT_MODEL(model, text) check_model(model, text, __FILE__, __LINE__)
void check_model(const Model *model, const char *expected, const char *file, int line);
// Asserts that the model's printed text holds these very characters.
#define ASSERT_PRINTS(model, fragment) check_prints(model, fragment, __FILE__, __LINE__)
void check_prints(const Model *model, const char *fragment, const char *file, int line);
