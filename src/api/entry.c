#include <stdio.h>
#include <stdlib.h>

#include "api/api.h"

_Static_assert((int)AMPC_OVERFLOW == (int)STATUS_OVERFLOW, "the statuses are numbered alike");

jmp_buf *enter(Entry *entry, const ampc_options *options) {
    entry->defaults = DEFAULT_OPTIONS;
    entry->options = options ? options : &entry->defaults;
    entry->team = team_open(entry->options->threads);
    jmp_buf *jump = trap_arm(&entry->trap);
    if (options)
        budget_open(&entry->budget, options->allowance, options->is_cancelled, options->poll);
    return jump;
}

ampc_status failed(Entry *entry, ampc_error *error) {
    team_close(&entry->team);
    ampc_status status = (ampc_status)entry->trap.failure.status;
    if (error) {
        error->status = status;
        snprintf(error->message, sizeof error->message, "%s", entry->trap.failure.message);
    }
    return status;
}

ampc_status succeeded(Entry *entry) {
    team_close(&entry->team);
    trap_disarm(&entry->trap);
    return AMPC_OK;
}

char *text_for_caller(const char *text) {
    char *copy = strdup(text);
    if (!copy)
        fail_no_memory();
    return copy;
}

void ampc_text_free(char *text) {
    free(text);
}

const char *ampc_version(void) {
    return AMPC_VERSION;
}
