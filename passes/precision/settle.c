// Settles the open slots together, for the fewest casts.
//
// A value costs one cast if its producer and its users are not all in one precision, however many
// of them differ. That is a cut hyperedge, so with the half slots as source and the fp32 slots as
// sink, the best choice is a minimum cut. The smallest source side breaks ties toward fp32.
#include "base/union_find.h"
#include "ops/constant.h"
#include "passes/precision/min_cut.h"
#include "passes/precision/steps.h"

static bool can_be_cast(const Value *value) {
    return value->type.container == CONTAINER_TENSOR;
}

// Slots that share a sequence or an optional have one precision, and fp32 wins among them.
static void reconcile_sequences(const Plan *plan, Arena *arena) {
    UnionFind groups = union_find_new(arena, plan->slots.count);
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        for (size_t j = 0; j < slot->uses.count; j++) {
            const Value *value = slot->uses.items[j]->value;
            if (!can_be_cast(value))
                union_find_join(groups, slot->id, plan->definitions[value->id]->id);
        }
    }
    bool *needs_fp32 = NEW_ARRAY(arena, bool, plan->slots.count);
    for (uint32_t i = 0; i < plan->slots.count; i++)
        needs_fp32[union_find_root(groups, i)] |=
            plan->slots.items[i]->cause && !plan->slots.items[i]->is_half;
    for (uint32_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        if (!needs_fp32[union_find_root(groups, i)] || (slot->cause && !slot->is_half))
            continue;
        if (slot->cause == CAUSE_ASKED)
            fail("'%s' cannot be half: it is a sequence or an optional, which cannot be cast, and "
                 "is needed in fp32 too",
                 slot->name);
        slot_decide(slot, false, CAUSE_SEQUENCE, NULL);
    }
}

// Lawler's gadget: all paths between the members lead through one edge of the value's cost.
static void add_value(const Plan *plan, Network *network, const Vertex *vertices,
                      const Value *value) {
    const Slot *definition = plan->definitions[value->id];
    // An open constant is stored as its users need it, twice if it is small.
    bool is_open_constant = definition->kind == SLOT_WEIGHT && !definition->cause;
    if (is_open_constant && value_literal(value)->count < LARGE_CONSTANT)
        return;
    Vertex in = network_add_vertex(network), out = network_add_vertex(network);
    network_connect(network, in, out, can_be_cast(value) ? 1 : UNCUTTABLE);
    if (!is_open_constant) {
        network_connect(network, vertices[definition->id], in, UNCUTTABLE);
        network_connect(network, out, vertices[definition->id], UNCUTTABLE);
    }
    FOR_USES(use, value) {
        Vertex user = vertices[plan_use_slot(plan, use)->id];
        network_connect(network, user, in, UNCUTTABLE);
        network_connect(network, out, user, UNCUTTABLE);
    }
}

void settle_followers(Plan *plan) {
    Arena *scratch = scratch_arena();
    reconcile_sequences(plan, scratch);
    Network *network = network_new(scratch);
    Vertex *vertices = NEW_ARRAY(scratch, Vertex, plan->slots.count);
    for (size_t i = 0; i < plan->slots.count; i++) {
        const Slot *slot = plan->slots.items[i];
        vertices[i] = !slot->cause ? network_add_vertex(network) : slot->is_half ? SOURCE : SINK;
    }
    for (size_t i = 0; i < plan->slots.count; i++)
        for (size_t j = 0; j < plan->slots.items[i]->values.count; j++)
            add_value(plan, network, vertices, plan->slots.items[i]->values.items[j]);

    const bool *is_half = network_cut(network);
    for (size_t i = 0; i < plan->slots.count; i++) {
        Slot *slot = plan->slots.items[i];
        bool half = is_half[vertices[i]];
        if (slot->kind == SLOT_NODE && !slot->cause)
            slot_decide(slot, half, half ? CAUSE_SAVES_CAST : CAUSE_SAVES_NO_CAST, slot->detail);
    }
    arena_free(scratch);
}
