// The transport on MPI, whose default error handler ends the job.
#include <mpi.h>
#include <stdint.h>
#include <time.h>

#include "transport.h"

static MPI_Comm failures; // apart from the sums, in which other ranks may be waiting

static Membership join(void) {
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    Membership membership = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &membership.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &membership.ranks);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &membership.local_ranks);
    MPI_Comm_free(&machine);
    MPI_Comm_dup(MPI_COMM_WORLD, &failures);
    return membership;
}

static void sum_floats(float *numbers, size_t count) {
    MPI_Allreduce(MPI_IN_PLACE, numbers, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void sum_doubles(double *numbers, size_t count) {
    MPI_Allreduce(MPI_IN_PLACE, numbers, (int)count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void exchange(const void *sent, void *received, size_t size) {
    MPI_Alltoall(sent, (int)size, MPI_BYTE, received, (int)size, MPI_BYTE, MPI_COMM_WORLD);
}

static void gather(const void *slice, void *slices, size_t size) {
    MPI_Allgather(slice, (int)size, MPI_BYTE, slices, (int)size, MPI_BYTE, MPI_COMM_WORLD);
}

static bool all_say(const char *text, double seconds) {
    static uint64_t bits[2]; // outlives a request that never completes
    uint64_t hash = 0;
    for (; *text; text++)
        hash = hash * 131 + (unsigned char)*text;
    bits[0] = hash;
    bits[1] = ~hash;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, failures, &request);
    int is_done = 0;
    for (double deadline = MPI_Wtime() + seconds; !is_done && MPI_Wtime() < deadline;) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    }
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows MPI_Wait, but not MPI_Test
    return is_done && bits[0] == ~bits[1];
}

static void leave(void) {
    MPI_Barrier(
        MPI_COMM_WORLD); // rank 0 may yet fail, and ending a job that is finalizing can hang
    MPI_Comm_free(&failures);
    MPI_Finalize();
}

static void end_all(int status) {
    MPI_Abort(MPI_COMM_WORLD, status);
}

const Transport AMPC_TRANSPORT = {join,   sum_floats, sum_doubles, exchange,
                                  gather, all_say,    leave,       end_all};
