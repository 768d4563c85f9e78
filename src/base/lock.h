// Mutual exclusion that survives fail().
#pragma once

#include <pthread.h>

#include "base/arena.h"

// It ends with the arena. Code that cannot fail may lock it directly.
pthread_mutex_t *lock_new(Arena *arena);

// Holds the lock until the returned scratch arena is freed. While it waits, it minds the call's
// budget.
Arena *lock_hold(pthread_mutex_t *lock);
