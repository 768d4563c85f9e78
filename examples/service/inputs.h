// From a request's JSON to tensors.
#pragma once

#include <ampc/ampc.h>

enum { MAX_INPUTS = 64, MAX_RANK = 12 };

typedef struct {
    ampc_tensor tensors[MAX_INPUTS];
    int64_t dims[MAX_INPUTS][MAX_RANK];
    size_t count;
} Inputs;

typedef struct {
    const char *cause; // null if nothing is wrong
    const char *input; // its name, which the inputs own; may be null
    size_t byte;       // of the request
} Fault;

// Fills zeroed inputs, which the caller frees even after a fault.
Fault inputs_read(Inputs *inputs, const ampc_session *session, const char *text, size_t size);
void inputs_free(Inputs *inputs);
