#include "base/team.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/arena.h"

static int first_cores, quota;
static bool has_variable;

__attribute__((constructor)) static void note_surroundings(void) {
    first_cores = omp_get_num_procs();
    has_variable = getenv("OMP_NUM_THREADS") != NULL;
}

int cores_at_load(void) {
    return first_cores;
}

static void read_quota(void) {
    quota = cgroup_cores("/proc/self");
}

static int default_threads(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int threads = omp_get_max_threads();
    // Under a trap, the library is calling itself, and the outer call has chosen.
    if (has_variable || threads != first_cores || trap_innermost())
        return threads;
    pthread_once(&once, read_quota);
    int cores = omp_get_num_procs();
    return MIN(cores, quota);
}

// Within the host's parallel region, oneDNN starts no threads even if nesting is on.
static int most_threads(void) {
    return omp_in_parallel() || omp_get_max_active_levels() == 0 ? 1 : omp_get_thread_limit();
}

Team team_open(int threads) {
    Team team = {threads > 0 ? threads : default_threads(), omp_get_max_threads(),
                 omp_get_dynamic()};
    int most = most_threads();
    omp_set_num_threads(MIN(team.wanted, most));
    omp_set_dynamic(false);
    return team;
}

void team_close(const Team *team) {
    omp_set_num_threads(team->host_threads);
    omp_set_dynamic(team->host_is_dynamic);
}
