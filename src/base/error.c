#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/budget.h"
#include "base/text.h"

// The library's only state outside its objects. It is null between calls.
static _Thread_local Trap *innermost;

jmp_buf *trap_arm(Trap *trap) {
    trap->outer = innermost;
    trap->subject = NULL;
    trap->arena = NULL;
    trap->budget = innermost ? innermost->budget : NULL;
    trap->is_exempt = innermost && innermost->is_exempt;
    trap->failure.status = STATUS_OK;
    trap->failure.message[0] = '\0';
    innermost = trap;
    return &trap->jump;
}

void trap_disarm(Trap *trap) {
    innermost = trap->outer;
    arena_free(trap->arena);
    trap->arena = NULL;
}

Trap *trap_innermost(void) {
    return innermost;
}

Arena *scratch_arena(void) {
    if (!innermost->arena)
        innermost->arena = arena_new(NULL);
    return arena_new(innermost->arena);
}

void subject_open(Subject *subject, void (*describe)(const void *, char *, size_t),
                  const void *thing) {
    *subject = (Subject){innermost->subject, describe, thing};
    innermost->subject = subject;
}

void subject_open_text(Subject *subject, const char *text) {
    subject_open(subject, NULL, text);
}

void subject_open_named(Subject *subject, const char *noun, const char *name) {
    subject_open_text(subject, name);
    subject->noun = noun;
}

void subject_close(Subject *subject) {
    innermost->subject = subject->outer;
}

// Subjects fill at most half of the message, so that the cause always shows.
static size_t write_subjects(const Subject *subject, char *message) {
    if (!subject)
        return 0;
    size_t length = write_subjects(subject->outer, message);
    char text[MESSAGE_SIZE / 4];
    if (subject->describe)
        subject->describe(subject->thing, text, sizeof text);
    else if (subject->noun)
        snprintf(text, sizeof text, "%s '%s'", subject->noun, (const char *)subject->thing);
    else
        snprintf(text, sizeof text, "%s", (const char *)subject->thing);
    if (length + strlen(text) + 2 > MESSAGE_SIZE / 2)
        return length;
    return length + (size_t)snprintf(message + length, MESSAGE_SIZE - length, "%s: ", text);
}

void fail_as(Status status, const char *format, ...) {
    Trap *trap = innermost;
    char *message = trap->failure.message;
    size_t length = write_subjects(trap->subject, message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, MESSAGE_SIZE - length, format, arguments);
    va_end(arguments);
    make_printable(message); // names come from the model
    trap->failure.status = status;
    trap_disarm(trap);
    longjmp(trap->jump, 1);
}

void fail(const char *format, ...) {
    char cause[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fail_as(STATUS_INVALID, "%s", cause);
}

void fail_errno(const char *format, ...) {
    char reason[128] = "unknown error";
    strerror_r(errno, reason, sizeof reason);
    char action[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    fail_as(STATUS_IO, "%s: %s", action, reason);
}

void fail_no_memory(void) {
    for (const Budget *budget = innermost->budget; budget; budget = budget->outer)
        if (budget->has_refused)
            fail_as(STATUS_NO_MEMORY, "the call needs more than its max-memory of %zu bytes",
                    budget->allowance.memory);
    fail_as(STATUS_NO_MEMORY, "out of memory");
}
