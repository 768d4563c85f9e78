#include "support.h"

#include <string.h>

Failure last_failure;

void run_trapped(void (*body)(Arena *)) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        cr_assert_fail("unexpected failure: %s", trap.failure.message);
        return;
    }
    body(scratch_arena());
    trap_disarm(&trap);
}

void check_last_failure(const char *words, const char *file, int line) {
    cr_assert(last_failure.status != STATUS_OK, "%s:%d: it should have failed with \"%s\"", file,
              line, words);
    cr_assert(strstr(last_failure.message, words), "%s:%d: it failed with \"%s\", not with \"%s\"",
              file, line, last_failure.message, words);
}
