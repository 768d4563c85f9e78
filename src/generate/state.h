// What one conversation or stream carries from call to call of a session.
#pragma once

#include "generate/pairs.h"
#include "ops/movement/kv_cache.h"

// A pair's value. A cache that grows in place may hold more after a run that failed.
typedef struct {
    Tensor value;
    KvCache *cache; // may be null
} Kept;

struct ampc_state {
    Arena *arena;
    atomic_size_t holders; // the caller, and its generations
    ampc_session *session;
    Pairs pairs;
    const Declaration *cache_switch; // of a merged decoder; may be null
    DType cache_type;                // unset for each cache's own
    int64_t longest;                 // 0 for no limit

    Arena *memory; // of the rest, which a reset ends
    Heap *heap;
    Kept *kept;   // by pair; null before the first run
    bool is_torn; // a failure has left it half updated
    // All that it was fed, if generations alone did that; else none.
    IdList ids;
    uint64_t context; // tells the generation whose other inputs it has seen; 0 for none
};

// It may have no pairs. The result is the caller's to release.
ampc_state *state_new(ampc_session *session, const GenerateOptions *options);
void state_release(ampc_state *state); // accepts null
// Hands the caller's reference to the arena.
void state_adopt(Arena *arena, ampc_state *state);

// Returns the outputs that the state does not keep. `fed`, unless it is null, gains copies of the
// inputs that the state gave.
NamedTensors state_run(Arena *arena, ampc_state *state, const RunRequest *request,
                       NamedTensors *fed);

// Notes what a generation has just fed it.
void state_add_ids(ampc_state *state, Ids ids, uint64_t context);

int64_t state_length(const ampc_state *state);
// The first pair that has no tokens to cut off; null if all have.
const Pair *state_uncuttable(const ampc_state *state);
void state_truncate(ampc_state *state, int64_t length);
NamedTensors state_values(Arena *arena, const ampc_state *state);
size_t state_size(const ampc_state *state); // in bytes, without the room to grow
