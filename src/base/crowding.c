#include "base/crowding.h"

#include <fcntl.h>
#include <omp.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/budget.h"
#include "base/parallel.h"
#include "base/team.h"

// In seconds. Parking lasts longer each time that the cores turn out to be crowded still, so a
// passing disturbance costs little, and so does looking again under a lasting one.
static const double WINDOW = 0.02, SHORTEST_STAY = 0.05, LONGEST_STAY = 3.2;

// libgomp counts the threads of the whole process, so there is one of these.
static struct {
    pthread_mutex_t lock;
    bool is_allowed, has_leader;
    pthread_t leader; // of the parked team, whose threads end with it
    sem_t dismissal;
    int threads;
    double stay;
    _Atomic double end; // is also read without the lock
} parking = {PTHREAD_MUTEX_INITIALIZER};

static void *lead_parked_team(void *unused) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + (int64_t)(1e9 * parking.stay);
    end = (struct timespec){end.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    omp_set_dynamic(false);
#pragma omp parallel num_threads(parking.threads)
    if (omp_get_thread_num() == 0)
        sem_timedwait(&parking.dismissal, &end);
    return unused;
}

// These two need the lock.
static void dismiss(void) {
    if (!parking.has_leader)
        return;
    sem_post(&parking.dismissal);
    pthread_join(parking.leader, NULL);
    sem_destroy(&parking.dismissal);
    parking.has_leader = false;
}

static void park(double now) {
    dismiss();
    bool is_lasting = now < parking.end + SHORTEST_STAY + parking.stay;
    parking.stay = is_lasting ? MIN(4 * parking.stay, LONGEST_STAY) : SHORTEST_STAY;
    parking.end = now + parking.stay;
    parking.threads = cores_at_load() - parallel_threads() + 2; // libgomp leaves the leader out
    sem_init(&parking.dismissal, 0, 0);
    sigset_t all, hosts;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hosts); // signals are for the host's threads
    parking.has_leader = pthread_create(&parking.leader, NULL, lead_parked_team, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
}

// A forked child would count the parked threads for ever.
static void lock_and_dismiss(void) {
    pthread_mutex_lock(&parking.lock);
    dismiss();
}

static void unlock(void) {
    pthread_mutex_unlock(&parking.lock);
}

__attribute__((constructor)) static void on_load(void) {
    parking.is_allowed = !getenv("GOMP_SPINCOUNT") && !getenv("OMP_WAIT_POLICY") &&
                         pthread_atfork(lock_and_dismiss, unlock, unlock) == 0;
}

__attribute__((destructor)) static void on_unload(void) {
    lock_and_dismiss();
    unlock();
}

typedef struct {
    double when;
    int64_t running, waiting; // this thread's nanoseconds so far, on a core and in its queue
} Sample;

static Sample take_sample(double now) {
    char line[96] = "", *rest = line;
    int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!read(file, line, sizeof line - 1);
        close(file);
    }
    int64_t running = strtoll(rest, &rest, 10);
    return (Sample){now, running, strtoll(rest, NULL, 10)};
}

static bool was_crowded(Sample first, Sample last) {
    int64_t running = last.running - first.running, waiting = last.waiting - first.waiting;
    return (double)waiting > 1e9 * WINDOW / 4 && waiting > running / 3;
}

void crowding_check(void) {
    static _Thread_local Sample last;
    int threads = parallel_threads_available();
    if (!parking.is_allowed || threads < 2 || threads > cores_at_load())
        return;
    // Waking from sleep counts as waiting too, so only a window after the last stay tells.
    double now = clock_seconds();
    if (now < last.when + WINDOW || now < parking.end)
        return;
    Sample first = last;
    last = take_sample(now);
    if (!was_crowded(first, last) || pthread_mutex_trylock(&parking.lock) != 0)
        return;
    if (first.when > parking.end)
        park(now);
    unlock();
}

bool cores_are_crowded(void) {
    return clock_seconds() < parking.end;
}
