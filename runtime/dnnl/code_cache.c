#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include "runtime/dnnl/code_cache.h"

#include <link.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/parallel.h"

// The cache is large while ENOUGH_RETURNS of a round's requests would have missed the small one.
enum { SMALL = 256, LARGE = 1024, ROUND = 256, ENOUGH_RETURNS = 32 };

static struct {
    pthread_mutex_t lock; // of all below
    bool has_started, is_ours;
    uint64_t recent[LARGE]; // fingerprints, the latest first
    int requests, returns;  // in this round
} cache = {PTHREAD_MUTEX_INITIALIZER};

// ampc's private copy has another name.
static int is_shared_onednn(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size, (void)user;
    return strstr(library->dlpi_name, "libdnnl.so") != NULL;
}

static bool is_ours_to_size(void) {
    return !getenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY") && !getenv("DNNL_PRIMITIVE_CACHE_CAPACITY") &&
           !dl_iterate_phdr(is_shared_onednn, NULL);
}

static uint64_t mix(uint64_t hash, const int64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ (uint64_t)words[i]) * 0x100000001b3;
    return hash;
}

static uint64_t fingerprint(const Operation *operation) {
    const int64_t figures[] = {parallel_threads(),        operation->fused,
                               operation->accumulates,    operation->arguments[RESULT],
                               operation->scale_argument, operation->bias_argument,
                               operation->residual.dtype};
    uint64_t hash = mix(0xcbf29ce484222325, figures, COUNT_OF(figures));
    for (const View *view = operation->views; view < operation->views + OPERANDS; view++) {
        hash = mix(hash, &(int64_t){view->dtype}, 1);
        hash = mix(hash, view->shape.dims, (size_t)view->shape.rank);
        hash = mix(hash, view->strides, (size_t)view->shape.rank);
    }
    return hash;
}

// Returns whether it was asked for before, but not lately. oneDNN's helpers share the cache, so
// only half of the small one is counted on.
static bool remember(uint64_t wanted) {
    size_t age = 0;
    while (age + 1 < LARGE && cache.recent[age] != wanted)
        age++;
    bool has_returned = cache.recent[age] == wanted && age >= SMALL / 2;
    memmove(cache.recent + 1, cache.recent, age * sizeof *cache.recent);
    cache.recent[0] = wanted;
    return has_returned;
}

void code_cache_expect(const Operation *operation) {
    pthread_mutex_lock(&cache.lock);
    if (!cache.has_started)
        cache.is_ours = is_ours_to_size();
    cache.has_started = true;
    cache.returns += remember(fingerprint(operation));
    bool pays = cache.returns >= ENOUGH_RETURNS, ends_round = ++cache.requests == ROUND;
    if (cache.is_ours && (pays || ends_round))
        dnnl_set_primitive_cache_capacity(pays ? LARGE : SMALL);
    if (ends_round)
        cache.requests = cache.returns = 0;
    pthread_mutex_unlock(&cache.lock);
}
