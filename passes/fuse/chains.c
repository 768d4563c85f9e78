// Elementwise nodes that no layer has absorbed become chains (ops/fused/chain.h). A chain grows
// backwards from its last node, over each node whose result only the chain reads.
#include "ops/fused/chain.h"
#include "passes/fuse/fuse.h"

typedef struct {
    Node *members[MOST_LINKS]; // each after all its readers
    int count;
    Value *inputs[MOST_LINKS * LINK_OPERANDS];
    int input_count;
} Group;

static bool can_link(const Node *node) {
    if (!node || !node->def || !node->def->formula || !has_mixed_floats(node_output(node, 0)))
        return false;
    size_t present = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node_input(node, i) && !has_mixed_floats(node_input(node, i)))
            return false;
        present += node_input(node, i) != NULL;
    }
    if (strchr(node->schema->inputs, '*'))
        return node->input_count == 2;
    return node->input_count <= LINK_OPERANDS && present > node_is(node, "Clip");
}

// As a link's operand.
static int number_of(const Group *group, const Value *value) {
    for (int i = 0; value && i < group->count; i++)
        if (group->members[i] == value->producer)
            return MAX_OPERANDS + group->count - 1 - i;
    for (int i = 0; i < group->input_count; i++)
        if (group->inputs[i] == value)
            return i;
    return NO_OPERAND;
}

static void list_inputs(Group *group) {
    group->input_count = 0;
    for (int i = group->count - 1; i >= 0; i--)
        for (size_t k = 0; k < group->members[i]->input_count; k++) {
            Value *operand = operand_of(group->members[i], k);
            if (operand && number_of(group, operand) == NO_OPERAND)
                group->inputs[group->input_count++] = operand;
        }
}

static bool is_only_reader(const Group *group, const Value *value) {
    size_t count = 0;
    for (int i = 0; i < group->count; i++)
        for (size_t k = 0; k < group->members[i]->input_count; k++)
            count += operand_of(group->members[i], k) == value;
    return count == reader_count(value);
}

static bool grow(Group *group) {
    for (int i = 0; i < group->input_count && group->count < MOST_LINKS; i++) {
        Node *producer = group->inputs[i]->producer;
        if (!can_link(producer) || producer->graph != group->members[0]->graph ||
            !is_only_reader(group, group->inputs[i]))
            continue;
        Group larger = *group;
        larger.members[larger.count++] = producer;
        list_inputs(&larger);
        if (larger.input_count <= MAX_OPERANDS) {
            *group = larger;
            return true;
        }
    }
    return false;
}

// Returns the node that gives the result afterwards.
static Node *fuse_chain(Node *last) {
    Group group = {{last}, 1};
    list_inputs(&group);
    while (grow(&group))
        continue;
    if (group.count == 1)
        return last;
    Arena *arena = last->graph->model->arena;
    Link links[MOST_LINKS];
    for (int i = 0; i < group.count; i++) {
        const Node *member = group.members[group.count - 1 - i];
        // A copy, as one that stays to give its shape loses its kernel.
        links[i] = (Link){arena_copy(arena, member, 1, sizeof *member), member->input_count};
        for (size_t k = 0; k < member->input_count; k++)
            links[i].operands[k] = number_of(&group, operand_of(member, k));
    }
    Node *chain = node_instead(last, chain_new(arena, links, group.count), 0);
    for (int i = 0; i < group.input_count; i++)
        node_set_input(chain, (size_t)i, group.inputs[i]);
    take_over(chain, last);
    return chain;
}

void fuse_chains(Graph *graph) {
    for (Node *node = graph->last; node; node = node->previous) {
        if (!retire_if_unread(node) && can_link(node))
            node = fuse_chain(node);
    }
}
