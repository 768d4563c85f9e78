// Failure without plumbing. Any function may call fail(), which unwinds to the innermost armed
// trap. Nothing leaks on the way, because every resource belongs to an arena (arena.h) and the
// trap frees the arenas that were opened under it:
//
//     Trap trap;
//     if (setjmp(*trap_arm(&trap)))
//         return trap.failure.status;
//     work();
//     trap_disarm(&trap);
//
// Never fail from a callback that another library is calling: its frames would be skipped.
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

typedef enum {
    STATUS_OK,
    STATUS_INVALID,     // a model, a file or data is malformed
    STATUS_USAGE,       // the caller's arguments make no sense, whatever the model
    STATUS_UNSUPPORTED, // valid ONNX that ampc cannot handle
    STATUS_IO,
    STATUS_NO_MEMORY,
    STATUS_INTERNAL,
    STATUS_INACCURATE, // a conversion cannot meet its tolerance
    STATUS_CANCELLED,
    STATUS_TIMEOUT,
    STATUS_OVERFLOW,
} Status;

enum { MESSAGE_SIZE = 2048 };

typedef struct {
    Status status;
    char message[MESSAGE_SIZE];
} Failure;

// What is being worked on. A failure's message starts with all open subjects, outermost first.
// Opening one costs a few stores; it is put into words only on failure.
typedef struct Subject {
    struct Subject *outer;
    void (*describe)(const void *thing, char *text, size_t size); // null if the thing is text
    const void *thing;
    const char *noun; // of a text that is a name; may be null
} Subject;

typedef struct Trap {
    jmp_buf jump;
    struct Trap *outer;
    Subject *subject;
    struct Arena *arena; // parent of the scratch arenas opened under this trap
    // Both are inherited from the outer trap (budget.h).
    struct Budget *budget;
    bool is_exempt;
    Failure failure;
} Trap;

jmp_buf *trap_arm(Trap *trap);
// Ends a trap that was not sprung, and frees its scratch arenas.
void trap_disarm(Trap *trap);
Trap *trap_innermost(void); // null between calls

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1, 2); // as STATUS_INVALID
_Noreturn void fail_as(Status status, const char *format, ...) PRINTF_LIKE(2, 3);
// STATUS_IO, with errno's text after the message.
_Noreturn void fail_errno(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void fail_no_memory(void);

void subject_open(Subject *subject, void (*describe)(const void *, char *, size_t),
                  const void *thing);
void subject_open_text(Subject *subject, const char *text);
void subject_open_named(Subject *subject, const char *noun, const char *name); // "input 'x'"
void subject_close(Subject *subject);

// A new arena that ends with the innermost trap, unless it is freed or detached before.
struct Arena *scratch_arena(void);
