#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for the affinity

#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "base/sanitizer.h"
#include "base/team.h"
#include "support.h"

// The team that a call is promised, after checking that it comes and that the host's settings stay.
static int team_for(int threads) {
    int host_threads = omp_get_max_threads(), host_is_dynamic = omp_get_dynamic(), granted = 0;
    Team team = team_open(threads);
    int promised = omp_get_max_threads();
#pragma omp parallel reduction(+ : granted)
    granted++;
    team_close(&team);
    bool is_restored =
        omp_get_max_threads() == host_threads && omp_get_dynamic() == host_is_dynamic;
    return is_restored && (IS_SANITIZED || granted == promised) ? promised : -1;
}

Test(team, is_whole_when_the_host_lets_openmp_choose) {
    omp_set_dynamic(true);
    cr_assert_eq(team_for(omp_get_num_procs() + 3), omp_get_num_procs() + 3);
}

Test(team, is_one_thread_when_no_region_may_be_active) {
    omp_set_max_active_levels(0);
    cr_assert_eq(team_for(3), 1);
}

Test(team, is_one_thread_inside_the_hosts_region, .disabled = IS_SANITIZED) {
    for (int levels = 1; levels <= 2; levels++) {
        omp_set_max_active_levels(levels);
        int teams[2] = {0};
#pragma omp parallel num_threads(2)
        teams[omp_get_thread_num()] = team_for(3);
        cr_assert(teams[0] == 1 && teams[1] == 1);
    }
}

static void keep_to_one_core(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
}

Test(team, follows_the_affinity_unless_a_number_is_given) {
    if (getenv("OMP_NUM_THREADS"))
        cr_skip_test("OMP_NUM_THREADS wins");
    cr_assert_eq(team_for(0), MIN(omp_get_num_procs(), cgroup_cores("/proc/self")));
    keep_to_one_core();
    cr_assert_eq(team_for(0), 1);
    cr_assert_eq(team_for(3), 3);
    omp_set_num_threads(cores_at_load() + 1);
    cr_assert_eq(team_for(0), cores_at_load() + 1);
}

static int threads_alive(void) {
    struct stat status;
    cr_assert_eq(stat("/proc/self/task", &status), 0);
    return (int)status.st_nlink - 2; // a folder has two links, and one from each folder in it
}

static void *hog_core(void *is_done) {
    while (!*(atomic_bool *)is_done) {
    }
    return NULL;
}

static pthread_t crowd_one_core(atomic_bool *is_done) {
    if (IS_SANITIZED || cores_at_load() < 2 || getenv("OMP_WAIT_POLICY") ||
        getenv("GOMP_SPINCOUNT") || access("/proc/thread-self/schedstat", R_OK) != 0)
        cr_skip_test("no thread is ever parked here");
    keep_to_one_core();
    parallel_set_threads(2);
    pthread_t hog;
    cr_assert_eq(pthread_create(&hog, NULL, hog_core, is_done), 0);
    return hog;
}

// The clock only bounds a failure.
TEST(team, has_threads_parked_beside_it_on_a_crowded_core_until_a_fork) {
    atomic_bool is_done = false;
    pthread_t hog = crowd_one_core(&is_done);
    // With the team's second thread, and less their leader, they must outnumber the cores.
    int before = threads_alive(), needed = cores_at_load();
    double deadline = clock_seconds() + 60;
    while (threads_alive() < before + needed) {
        cr_assert_lt(clock_seconds(), deadline, "too few threads were parked");
        budget_check();
    }
    is_done = true;
    pthread_join(hog, NULL);

    int status = 0;
    if (fork() == 0)
        exit(0); // which would hang if it waited for a parked thread of the parent's
    cr_assert(wait(&status) > 0 && status == 0);
}

typedef struct {
    atomic_int calls, team, available;
} Sighting;

static void note_range(void *context, int64_t begin, int64_t end) {
    (void)begin, (void)end;
    Sighting *seen = context;
    seen->calls++;
    seen->team = omp_get_num_threads();
    seen->available = parallel_threads_available();
}

static void note_task(void *context, int worker, int64_t task) {
    note_range(context, worker, task);
}

// The threads that ran a loop of two items or tasks of `work` each, which is always split alike.
static int team_of_loop(bool has_tasks, int64_t work) {
    Sighting seen = {0};
    if (has_tasks)
        parallel_tasks(2, parallel_workers(2, work), note_task, &seen);
    else
        parallel_for(2 * work, grain_for(1), note_range, &seen);
    cr_assert(seen.calls == 2 && seen.available == 1);
    cr_assert_eq(parallel_threads_available(), 2);
    return seen.team;
}

TEST(team, leaves_brief_loops_to_the_caller_on_a_crowded_core) {
    atomic_bool is_done = false;
    pthread_t hog = crowd_one_core(&is_done);
    int64_t brief = grain_for(1), lengthy = 100 * brief;
    cr_assert(team_of_loop(false, brief) == 2 && team_of_loop(true, brief) == 2);
    double deadline = clock_seconds() + 60;
    for (int has_tasks = 0; has_tasks < 2; has_tasks++) {
        do {
            cr_assert_lt(clock_seconds(), deadline, "a brief loop always took the team");
            budget_check();
            cr_assert_eq(team_of_loop(has_tasks, lengthy), 2);
        } while (team_of_loop(has_tasks, brief) != 1);
    }
    is_done = true;
    pthread_join(hog, NULL);
}
