#include "runtime/constants.h"

#include "base/budget.h"
#include "base/lock.h"
#include "ops/evaluate.h"

typedef _Atomic(const Tensor *) Slot;

struct Constants {
    Arena *arena;
    pthread_mutex_t *lock; // for filling a slot
    Slot *own, *widened;   // by value id
};

Constants *constants_new(Arena *arena, const Model *model) {
    Constants *constants = NEW(arena, Constants);
    *constants =
        (Constants){arena_new(arena), lock_new(arena), NEW_ARRAY(arena, Slot, model->value_count),
                    NEW_ARRAY(arena, Slot, model->value_count)};
    return constants;
}

// An embedding table is then read where it lies in the file, and only the rows that are needed.
static bool serves_unaligned(const Value *value) {
    const Literal *literal = value->initializer;
    FOR_USES(use, value)
        if (!use->node->def || !input_in(use_index(use), use->node->def->unaligned_inputs))
            return false;
    return literal->held_as == literal->dtype && literal->bytes.size > 0;
}

static const Tensor *load(Arena *parent, const Value *value, DType dtype) {
    const Literal *literal = value->initializer;
    Arena *arena = scratch_arena();
    Tensor *tensor = NEW(arena, Tensor);
    *tensor = tensor_for_literal(literal);
    tensor->dtype = dtype;
    if (dtype == literal->dtype && serves_unaligned(value)) {
        tensor->data = (void *)literal->bytes.data;
    } else if (dtype == literal->dtype) {
        tensor->data = (void *)literal_elements(arena, literal);
    } else {
        tensor->data = arena_buffer(arena, (size_t)literal->count, sizeof(float));
        literal_read_floats(literal, 0, literal->count, tensor->data);
    }
    arena_move(arena, parent);
    return tensor;
}

const Tensor *constant_as(Constants *constants, const Value *value, DType dtype) {
    const Literal *literal = value->initializer;
    Slot *slot = &(dtype == literal->dtype ? constants->own : constants->widened)[value->id];
    if (!*slot) {
        Arena *holder = lock_hold(constants->lock);
        bool was_exempt = budget_exempt(true);
        if (!*slot)
            *slot = load(constants->arena, value, dtype);
        budget_exempt(was_exempt);
        arena_free(holder);
    }
    return *slot;
}
