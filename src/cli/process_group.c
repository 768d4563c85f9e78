#include "process_group.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    JOIN_SECONDS = 300,
    PATIENCE_SECONDS = 2, // for the other ranks to fail too
};

static bool has_joined; // which a process can do only once

// The module is beside the command in a build folder, and in a folder of its own once installed.
static const Transport *load_transport(ampc_error *error) {
    *error =
        (ampc_error){AMPC_UNSUPPORTED, "this ampc has no MPI, which --distributed needs: "
                                       "install Open MPI or MPICH, and build with -Dmpi=enabled"};
    static const char *const FOLDERS[] = {".", AMPC_MODULE_FOLDER, NULL};
    char command[PATH_MAX] = {0}, path[2 * PATH_MAX];
    if (readlink("/proc/self/exe", command, sizeof command - 1) < 0)
        return NULL;
    const char *home = dirname(command);
    for (const char *const *folder = FOLDERS; *folder; folder++) {
        snprintf(path, sizeof path, "%s/%s/ampc-mpi.so", **folder == '/' ? "" : home, *folder);
        if (access(path, F_OK) != 0)
            continue;
        void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL); // MPI's own modules need its symbols
        const Transport *transport = module ? dlsym(module, "AMPC_TRANSPORT") : NULL;
        if (!transport)
            snprintf(error->message, sizeof error->message, "cannot load MPI: %s", dlerror());
        return transport;
    }
    return NULL;
}

static ampc_tensors *cast(const void *data, size_t count, ampc_dtype from, ampc_dtype to) {
    int64_t size = (int64_t)count;
    ampc_tensors *result = NULL;
    ampc_tensors_cast(&(ampc_tensor){"", from, 1, &size, data}, 1, to, &result, NULL);
    return result;
}

enum { BLOCK = 8192 }; // whose copies stay in the cache, and in malloc's own memory

// Adds `count` blocks that lie `stride` apart into the first.
static bool add_blocks(uint16_t *first, size_t size, size_t count, size_t stride,
                       ampc_dtype dtype) {
    float sums[BLOCK] = {0};
    for (size_t block = 0; block < count; block++) {
        ampc_tensors *wide = cast(first + block * stride, size, dtype, AMPC_FP32);
        if (!wide)
            return false;
        const float *terms = ampc_tensors_items(wide)->data;
        for (size_t i = 0; i < size; i++)
            sums[i] += terms[i];
        ampc_tensors_free(wide);
    }
    ampc_tensors *narrow = cast(sums, size, AMPC_FP32, dtype);
    if (!narrow)
        return false;
    memcpy(first, ampc_tensors_items(narrow)->data, size * sizeof *first);
    ampc_tensors_free(narrow);
    return true;
}

static bool reserve_halves(ProcessGroup *group, size_t count) {
    if (count > group->half_count) {
        free(group->halves);
        group->halves = calloc(count, sizeof *group->halves);
        group->half_count = group->halves ? count : 0;
    }
    return group->halves != NULL;
}

// MPI has no half types. So each rank adds up one slice in fp32 and shares it, which also rounds
// only once, however many ranks there are.
static bool sum_halves(ProcessGroup *group, uint16_t *halves, size_t count, ampc_dtype dtype) {
    size_t ranks = (size_t)group->membership.ranks, size = (count + ranks - 1) / ranks;
    if (!reserve_halves(group, 2 * ranks * size))
        return false;
    uint16_t *padded = group->halves, *received = padded + ranks * size;
    memcpy(padded, halves, count * sizeof *halves);
    group->transport->exchange(padded, received, size * sizeof *halves);
    for (size_t done = 0; done < size; done += BLOCK)
        if (!add_blocks(received + done, size - done < BLOCK ? size - done : BLOCK, ranks, size,
                        dtype))
            return false;
    group->transport->gather(received, padded, size * sizeof *halves);
    memcpy(halves, padded, count * sizeof *halves);
    return true;
}

static int sum_over_ranks(void *user, void *elements, size_t count, ampc_dtype dtype) {
    ProcessGroup *group = user;
    if (dtype == AMPC_FP32)
        group->transport->sum_floats(elements, count);
    else if (dtype == AMPC_FP64)
        group->transport->sum_doubles(elements, count);
    else if (!sum_halves(group, elements, count, dtype))
        return AMPC_NO_MEMORY;
    return 0;
}

static ampc_status share_cores(const ProcessGroup *group, const Arguments *arguments,
                               ampc_error *error) {
    if (flag(arguments, "threads") || getenv("OMP_NUM_THREADS"))
        return AMPC_OK;
    // The launcher may have bound this rank to fewer cores than its share.
    long share = sysconf(_SC_NPROCESSORS_ONLN) / group->membership.local_ranks;
    long own = omp_get_num_procs();
    Label threads = label("%ld", share < 1 ? 1 : share < own ? share : own);
    return ampc_options_set(arguments->options, "threads", threads.chars, error);
}

static bool has_siblings(void) {
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    size = size ? size : getenv("PMI_SIZE");
    return size && strtol(size, NULL, 10) > 1;
}

static void give_up(int number) {
    static const char MESSAGE[] = "ampc: some ranks never joined; is --distributed given to all?\n";
    signal(number, SIG_DFL);
    (void)!write(STDERR_FILENO, MESSAGE, sizeof MESSAGE - 1);
    raise(number); // every launcher ends a job in which a rank is killed
}

static Membership join_in_time(const Transport *transport) {
    has_joined = true;
    signal(SIGALRM, give_up);
    alarm(JOIN_SECONDS);
    Membership membership = transport->join();
    alarm(0);
    return membership;
}

int group_join(ProcessGroup *group, const Arguments *arguments) {
    *group = (ProcessGroup){.membership = {0, 1, 1}};
    if (!flag(arguments, "distributed")) {
        if (has_siblings())
            report_warning("without --distributed, each rank trains on its own");
        return flag(arguments, "reduce-dtype") ? report_usage("--reduce-dtype needs --distributed")
                                               : EXIT_DONE;
    }
    ampc_error error;
    group->transport = load_transport(&error);
    if (!group->transport)
        return report_error(&error);
    group->membership = join_in_time(group->transport);
    if (!group_is_leader(group)) {
        ampc_options_on_note(arguments->options, NULL, NULL);
        ampc_options_on_progress(arguments->options, NULL, NULL);
    }
    if (share_cores(group, arguments, &error) ||
        ampc_options_on_reduce(arguments->options, group->membership.rank, group->membership.ranks,
                               sum_over_ranks, group, &error))
        return group_leave(group, &error);
    return EXIT_DONE;
}

// An error that all ranks have is told once. With any other, the rest would wait for ever.
int group_leave(const ProcessGroup *group, const ampc_error *error) {
    free(group->halves);
    if (!group->transport)
        return error ? report_error(error) : EXIT_DONE;
    if (!error || group->transport->all_say(error->message, PATIENCE_SECONDS)) {
        int status = !error                   ? EXIT_DONE
                     : group_is_leader(group) ? report_error(error)
                                              : exit_status(error);
        fflush(stdout);
        group->transport->leave();
        return status;
    }
    int status =
        report_failure(error->status, "rank %d: %s", group->membership.rank, error->message);
    group->transport->end_all(status);
    return status;
}

void group_abandon(int argc, char **argv, int status) {
    bool is_expected = false;
    for (int i = 0; i < argc; i++)
        is_expected |= strcmp(argv[i], "--distributed") == 0;
    ampc_error error;
    const Transport *transport =
        is_expected && !has_joined && has_siblings() ? load_transport(&error) : NULL;
    if (!transport)
        return;
    join_in_time(transport);
    if (transport->all_say("", PATIENCE_SECONDS))
        transport->leave();
    else
        transport->end_all(status);
}
