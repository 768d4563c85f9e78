// The processes that train together under --distributed. Without it, the job is this one alone.
#pragma once

#include "cli.h"
#include "transport.h"

typedef struct {
    const Transport *transport; // null for a job of one
    Membership membership;
    uint16_t *halves; // room for a sum in a half type
    size_t half_count;
} Job;

// Gives the options their rank, the sum over the ranks, and a share of this machine's cores.
// Returns EXIT_DONE, or reports why it cannot join.
int job_join(Job *job, const Arguments *arguments);
// Returns the exit status. Given an error, it reports that and ends all the ranks.
int job_leave(const Job *job, const ampc_error *error);

// For a command that failed, maybe before it could join: MPICH would wait for it.
void job_abandon(int argc, char **argv, int status);

// Whether this process prints and writes for all.
static inline bool job_leads(const Job *job) {
    return job->membership.rank == 0;
}
