// Making sure that ranks train the same model in the same way.
#include <inttypes.h>

#include "runtime/optim/fingerprint.h"
#include "train/trainer.h"

static void put_data(Arena *arena, json_t *object, const char *key, const ampc_dataset *data) {
    if (data)
        put_text(object, key,
                 arena_format(arena, "%" PRId64 " rows with hash %016" PRIx64, data->rows.count,
                              data->fingerprint));
}

static uint64_t add_vector(uint64_t hash, const FlatWeights *flat, const float *vector) {
    return fingerprint_bytes(hash, vector, (size_t)flat->count * sizeof *vector);
}

static uint64_t state_fingerprint(const ampc_trainer *trainer) {
    uint64_t hash = add_vector(0, &trainer->parameters, trainer->parameters.values);
    hash = add_vector(hash, &trainer->statistics, trainer->statistics.values);
    for (size_t i = 0; i < trainer->optimizer.moment_count; i++)
        hash = add_vector(hash, &trainer->parameters, trainer->optimizer.moments[i]);
    return hash;
}

static void require_same(Arena *arena, Ranks *ranks, json_t *ours) {
    const char *first = ranks_first_text(arena, ranks, json_line(arena, ours, JSON_COMPACT));
    const char *here = arena_format(arena, "on rank %d", ranks->rank);
    const char *difference = settings_difference(
        arena, ours, here, json_own(arena, json_loads(first, 0, NULL)), "on rank 0");
    difference = ranks_first_text(arena, ranks, difference);
    if (difference)
        fail("the ranks differ: %s", difference);
}

void require_agreement(ampc_trainer *trainer, const ampc_dataset *data,
                       const ampc_dataset *validation) {
    if (!trainer->ranks.others)
        return;
    Arena *arena = scratch_arena();
    json_t *given = json_own(arena, json_copy(trainer->settings_json));
    put_text(given, "ampc's version", AMPC_VERSION);
    put_text(given, "the model's hash", model_hash(arena, trainer));
    put_data(arena, given, "the data", data);
    put_data(arena, given, "the validation data", validation);
    require_same(arena, &trainer->ranks, given);

    // Apart, since the state differs whenever the model does.
    json_t *state = place_json(arena, trainer);
    put_text(state, "the weights' hash",
             arena_format(arena, "%016" PRIx64, state_fingerprint(trainer)));
    require_same(arena, &trainer->ranks, state);
    trainer->has_agreed = true;
    arena_free(arena);
}
