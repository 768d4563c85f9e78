#include "runtime/constants.h"

#include "base/budget.h"
#include "base/input_file.h"
#include "base/lock.h"
#include "ops/op.h"

enum { LEAST_BIAS = 1 << 9, MOST_BIAS = 1 << 16 }; // in bytes

typedef _Atomic(const void *) Slot;

struct Constants {
    Arena *arena;
    pthread_mutex_t *lock; // for filling a slot
    Slot *slots;           // by value id
};

Constants *constants_new(Arena *arena, const Model *model) {
    Constants *constants = NEW(arena, Constants);
    *constants =
        (Constants){arena_new(arena), lock_new(arena), NEW_ARRAY(arena, Slot, model->value_count)};
    return constants;
}

// An embedding table is then read where it lies in the file, and only the rows that are needed.
static bool serves_unaligned(const Value *value) {
    const Literal *literal = value->initializer;
    FOR_USES(use, value)
        if (!use->node->def || !input_in(use_index(use), use->node->def->unaligned_inputs))
            return false;
    return literal_lies_as_tensor(literal);
}

static const void *load(Arena *parent, const Value *value) {
    if (serves_unaligned(value))
        return value->initializer->bytes.data;
    Arena *arena = scratch_arena();
    const Literal *literal = value->initializer;
    const void *data = literal_elements(arena, literal);
    // Read in place, each bias would keep a huge page of the file resident.
    if (literal->file && literal->bytes.size >= LEAST_BIAS && literal->bytes.size < MOST_BIAS) {
        if (data == literal->bytes.data)
            data = memcpy(arena_buffer(arena, literal->bytes.size, 1), data, literal->bytes.size);
        input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
    }
    arena_move(arena, parent);
    return data;
}

const void *constant_data(Constants *constants, const Value *value) {
    Slot *slot = &constants->slots[value->id];
    if (!*slot) {
        Arena *holder = lock_hold(constants->lock);
        bool was_exempt = budget_exempt(true);
        if (!*slot)
            *slot = load(constants->arena, value);
        budget_exempt(was_exempt);
        arena_free(holder);
    }
    return *slot;
}
