// Linked into a copy of the command, whose CPU then has fast bf16 if FAST_BF16 is set.
#include <stdbool.h>
#include <stdlib.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name
bool __wrap_isa_has_fast_bf16(void);
bool __wrap_isa_has_fast_bf16(void) {
    return getenv("FAST_BF16") != NULL;
}
// NOLINTEND(bugprone-reserved-identifier)
