#include "base/lock.h"

#include <time.h>

#include "base/budget.h"

static void destroy(void *lock) {
    pthread_mutex_destroy(lock);
}

pthread_mutex_t *lock_new(Arena *arena) {
    pthread_mutex_t *lock = NEW(arena, pthread_mutex_t);
    if (pthread_mutex_init(lock, NULL) != 0)
        fail_no_memory();
    arena_defer(arena, destroy, lock);
    return lock;
}

static bool wait_briefly_for(pthread_mutex_t *lock) {
    enum { PATIENCE = 5000000, SECOND = 1000000000 }; // in nanoseconds
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + PATIENCE) / SECOND;
    until.tv_nsec = (until.tv_nsec + PATIENCE) % SECOND;
    return pthread_mutex_timedlock(lock, &until) == 0;
}

static void unlock(void *lock) {
    pthread_mutex_unlock(lock);
}

Arena *lock_hold(pthread_mutex_t *lock) {
    Arena *holder = scratch_arena();
    while (!wait_briefly_for(lock))
        budget_check();
    arena_defer(holder, unlock, lock);
    return holder;
}
