// How the ranks of a job reach each other. MPI's is a module that only --distributed loads, so that
// other commands neither wait for its libraries nor need them.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int rank, ranks;
    int local_ranks; // on this machine
} Membership;

// Every rank makes the same calls, but for end_all. A call that fails ends the whole job.
typedef struct {
    Membership (*join)(void);
    void (*sum_floats)(float *numbers, size_t count);
    void (*sum_doubles)(double *numbers, size_t count);
    // There is a slice of `size` bytes for each rank. Slice i is sent to rank i, and received from
    // it.
    void (*exchange)(const void *sent, void *received, size_t size);
    // Receives each rank's one slice.
    void (*gather)(const void *slice, void *slices, size_t size);
    // Whether all ranks call this in time, and with the same text. The others may be in any call.
    bool (*all_say)(const char *text, double seconds);
    void (*leave)(void);
    void (*end_all)(int status);
} Transport;

// The module's one symbol.
extern const Transport AMPC_TRANSPORT;
