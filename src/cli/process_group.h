// The processes that train together under --distributed. Without it, the group is this one alone.
#pragma once

#include "cli.h"
#include "transport.h"

typedef struct {
    const Transport *transport; // null for a group of one
    Membership membership;
    uint16_t *halves; // room for a sum in a half type
    size_t half_count;
} ProcessGroup;

// Gives the options their rank, the sum over the ranks, and a share of this machine's cores.
// Returns EXIT_DONE, or reports why it cannot join.
int group_join(ProcessGroup *group, const Arguments *arguments);
// Returns the exit status. Given an error, it reports that and ends all the ranks.
int group_leave(const ProcessGroup *group, const ampc_error *error);

// For a command that failed, maybe before it could join: MPICH would wait for it.
void group_abandon(int argc, char **argv, int status);

// Whether this process prints and writes for all.
static inline bool group_is_leader(const ProcessGroup *group) {
    return group->membership.rank == 0;
}
