// What the public functions share: the way in and out of the library.
#pragma once

#include "base/team.h"
#include "compile/model.h"

typedef struct {
    Trap trap;
    const ampc_options *options; // never null
    ampc_options defaults;
    Budget budget;
    Team team;
} Entry;

jmp_buf *enter(Entry *entry, const ampc_options *options);
ampc_status failed(Entry *entry, ampc_error *error);
ampc_status succeeded(Entry *entry);

// Opens a public function, which ends with `return succeeded(&entry)`. After a failure it returns
// the status, and fills in the function's `error`. setjmp() must be in that function's own frame.
#define ENTER(options)                                                                             \
    Entry entry;                                                                                   \
    if (setjmp(*enter(&entry, options)))                                                           \
    return failed(&entry, error)

#define REQUIRE(argument) require_argument((argument) != NULL, #argument, __func__)
// An empty list may be null.
#define REQUIRE_LIST(items, count) require_argument((items) || (count) == 0, #items, __func__)
static inline void require_argument(bool is_there, const char *name, const char *function) {
    if (!is_there)
        fail_as(STATUS_USAGE, "%s: '%s' is null", function, name);
}

// The session's settings, but for those that the call's options give. Either may be null.
ampc_options settings_for_run(const ampc_session *session, const ampc_options *given);

char *text_for_caller(const char *text); // for ampc_text_free
