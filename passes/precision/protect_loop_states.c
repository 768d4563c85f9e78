// A state that a loop updates is rounded in every turn, and a small update is lost altogether. So
// the arithmetic between one turn's state and the next stays in fp32. A way through a learned layer
// or a saturating function forgets old errors, and one that only moves elements makes none.
#include "passes/precision/steps.h"

typedef enum { UNRELATED, MOVED, UPDATED } Relation;

typedef struct {
    const Value *value;
    Relation relation;
} Visit;

typedef struct {
    const Plan *plan;
    Layers *layers;
    Arena *arena;
    const Node *loop;
    uint8_t *relations; // to the loop's state, by value id; all clear between loops
    VEC(Visit) visits;
} Cycle;

// The body's input, if the slot carries a state from turn to turn.
static const Value *state_of(const Slot *slot) {
    bool is_returned = false;
    for (size_t i = 0; i < slot->uses.count; i++)
        is_returned |= use_is_graph_output(slot->uses.items[i]);
    bool is_state = slot->is_channel && is_returned && slot->values.count;
    return is_state && slot->values.items[0]->is_input ? slot->values.items[0] : NULL;
}

static void relate(Cycle *cycle, const Value *value, Relation relation) {
    if (cycle->relations[value->id] >= relation)
        return;
    cycle->relations[value->id] = (uint8_t)relation;
    PUSH(cycle->arena, cycle->visits, (Visit){value, relation});
}

static void spread(Cycle *cycle, Visit visit) {
    FOR_USES(use, visit.value) {
        const Slot *slot = plan_use_slot(cycle->plan, use);
        if (!slot || slot->node == cycle->loop || op_has(slot->node, OP_SATURATES) ||
            learned_weight_of(cycle->layers, slot->node))
            continue;
        bool moves = slot->is_channel || op_has(slot->node, OP_MOVES | OP_CONVERTS);
        for (size_t i = 0; i < slot->values.count; i++)
            relate(cycle, slot->values.items[i], moves ? visit.relation : UPDATED);
    }
}

// Walks back from the slots of the updated states, over what the state has reached.
static void protect_way_back(Cycle *cycle, const PlannedNode *planned) {
    VEC(Slot *) pending = {0};
    for (size_t i = 0; i < planned->slots.count; i++) {
        Slot *slot = planned->slots.items[i];
        for (size_t j = 0; state_of(slot) && j < slot->uses.count; j++)
            if (cycle->relations[slot->uses.items[j]->value->id] == UPDATED)
                PUSH(cycle->arena, pending, slot);
    }
    const char *detail = pending.count ? node_detail(cycle->plan, cycle->loop) : NULL;
    while (pending.count) {
        Slot *slot = pending.items[--pending.count];
        protect_slot(slot, CAUSE_LOOP_STATE, detail);
        for (size_t i = 0; i < slot->uses.count; i++) {
            uint32_t operand = slot->uses.items[i]->value->id;
            if (cycle->relations[operand])
                PUSH(cycle->arena, pending, cycle->plan->definitions[operand]);
            cycle->relations[operand] = UNRELATED;
        }
    }
}

void protect_loop_states(Plan *plan, Layers *layers) {
    Arena *scratch = scratch_arena();
    Cycle cycle = {plan, layers, scratch, NULL,
                   NEW_ARRAY(scratch, uint8_t, plan->model->value_count)};
    for (size_t i = 0; i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        cycle.loop = planned->node;
        for (size_t j = 0; j < planned->slots.count; j++)
            if (state_of(planned->slots.items[j]))
                relate(&cycle, state_of(planned->slots.items[j]), MOVED);
        for (size_t next = 0; next < cycle.visits.count; next++)
            spread(&cycle, cycle.visits.items[next]);
        protect_way_back(&cycle, planned);
        while (cycle.visits.count)
            cycle.relations[cycle.visits.items[--cycle.visits.count].value->id] = UNRELATED;
    }
    arena_free(scratch);
}
