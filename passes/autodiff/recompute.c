// Recomputation, which PyTorch calls activation checkpointing.
//
// Needs: a step's graph after all other passes, so that a copy of a node gives the same bytes.
// Leaves: a forward pass that is cut into segments, of which only the borders are kept. The
// backward pass computes the rest again as it comes to need it.
//
// Sizes are unknown here, so the cuts go where the fewest tensors are alive: at the end of each
// residual block, and every so often in a plain chain. A cut comes as soon after a product as it
// can. Most often no gradient reads that product's result, so it is not computed twice.
#include "ir/edit.h"
#include "ir/verify.h"
#include "ops/constant.h"
#include "ops/random/seed.h"
#include "passes/autodiff/steps.h"

typedef struct {
    Arena *arena;
    Graph *graph;
    VEC(Node *) forward;
    size_t *positions; // by node id: among those; then comes the objective, and then all others
    // By value id.
    bool *is_data; // it depends on the elements of the batch
    Value **copies;
    bool *repeats; // by position: whether the backward pass computes the node's results itself
} Recomputer;

static bool reads_data(const Recomputer *r, const Node *node) {
    for (size_t i = 0; !op_has(node, OP_SHAPE_ONLY) && i < node->input_count; i++)
        if (node_input(node, i) && r->is_data[node_input(node, i)->id])
            return true;
    return node_subgraph_after(node, NULL);
}

static void list_forward(Recomputer *r, const Node *objective) {
    for (size_t i = 0; i < r->graph->inputs.count; i++)
        r->is_data[r->graph->inputs.items[i].value->id] = !r->graph->inputs.items[i].value->trained;
    for (Node *node = r->graph->first; node != objective; node = node->next) {
        PUSH(r->arena, r->forward, node);
        for (size_t k = 0; k < node->output_count; k++)
            if (node->outputs[k])
                r->is_data[node->outputs[k]->id] = reads_data(r, node);
    }
    for (size_t id = 0; id < r->graph->model->node_count; id++)
        r->positions[id] = r->forward.count + 1;
    for (size_t i = 0; i < r->forward.count; i++)
        r->positions[r->forward.items[i]->id] = i;
    r->positions[objective->id] = r->forward.count;
}

// The position of the last node up to the objective that reads the value's elements; else 0.
static size_t last_read(const Recomputer *r, const Value *value) {
    size_t last = 0;
    for (const Use *use = value ? value->uses : NULL; use; use = use->next) {
        size_t position = r->positions[node_ancestor_in(use->node, r->graph)->id];
        if (position <= r->forward.count && !op_has(use->node, OP_SHAPE_ONLY))
            last = MAX(last, position);
    }
    return last;
}

// ---- Where to cut

// From one product up to the next: the first node after which the fewest activations are alive.
typedef struct {
    size_t position;
    int64_t alive;
    int64_t cost; // of the product for each row; 0 if that is unknown, as it is for a convolution
} Stretch;
typedef VEC(Stretch) Stretches;

static void count_life(const Recomputer *r, const Value *value, size_t birth, int64_t *changes) {
    size_t death = last_read(r, value);
    if (death > birth && r->is_data[value->id] && dtype_in(value->type.dtype, FLOATS)) {
        changes[birth]++;
        changes[death]--;
    }
}

static int64_t cost_of(const Node *product) {
    int64_t cost = 0;
    for (size_t i = 0; i < product->input_count; i++) {
        const Literal *weights = weight_behind(node_input(product, i));
        cost += weights && weights->rank == 2 ? weights->count : 0;
    }
    return cost;
}

static Stretches find_stretches(const Recomputer *r) {
    int64_t *changes = NEW_ARRAY(r->arena, int64_t, r->forward.count + 1), alive = 0;
    for (size_t i = 0; i < r->graph->inputs.count; i++)
        count_life(r, r->graph->inputs.items[i].value, 0, changes);
    Stretches stretches = {0};
    for (size_t i = 0; i < r->forward.count; i++) {
        const Node *node = r->forward.items[i];
        for (size_t k = 0; k < node->output_count; k++)
            count_life(r, node->outputs[k], i, changes);
        alive += changes[i];
        if (op_has(node, OP_MULTIPLIES) && reads_data(r, node))
            PUSH(r->arena, stretches, (Stretch){i, alive, cost_of(node)});
        Stretch *last = stretches.count ? &stretches.items[stretches.count - 1] : NULL;
        if (last && alive < last->alive)
            *last = (Stretch){i, alive, last->cost};
    }
    return stretches;
}

// Masks, an encoder's result and the skips of a U-Net stay alive over many blocks. So a stretch is
// compared with those near it, and need be the narrowest only on one side.
static bool is_narrowest(Stretches stretches, size_t at) {
    enum { LONGEST_BLOCK = 32 };
    bool leads = true, trails = at > 0;
    for (size_t i = 1; i <= LONGEST_BLOCK; i++) {
        leads &=
            at + i >= stretches.count || stretches.items[at + i].alive >= stretches.items[at].alive;
        trails &= i > at || stretches.items[at - i].alive >= stretches.items[at].alive;
    }
    return leads || trails;
}

static bool is_read_after(const Recomputer *r, const Node *node, size_t cut) {
    for (size_t k = 0; k < node->output_count; k++) {
        if (last_read(r, node->outputs[k]) > cut)
            return true;
        // A view that is kept keeps what it looks at.
        for (const Use *use = node->outputs[k] ? node->outputs[k]->uses : NULL; use;
             use = use->next)
            if (op_has(use->node, OP_VIEW) && use_index(use) == 0 &&
                r->positions[use->node->id] <= cut && !r->repeats[r->positions[use->node->id]])
                return true;
    }
    return false;
}

static void mark_segment(const Recomputer *r, size_t first, size_t last) {
    for (size_t i = last + 1; i-- > first;) {
        const Node *node = r->forward.items[i];
        r->repeats[i] = reads_data(r, node) && !node_subgraph_after(node, NULL) &&
                        !is_read_after(r, node, last);
    }
}

static Stretches find_cuts(const Recomputer *r) {
    Stretches stretches = find_stretches(r), cuts = {0};
    size_t products = 0;
    bool is_block = false;
    for (size_t i = 0; i < stretches.count; i++) {
        products++;
        if (!is_narrowest(stretches, i)) {
            is_block = true;
        } else if (is_block || products * products >= stretches.count) {
            PUSH(r->arena, cuts, stretches.items[i]);
            products = 0;
            is_block = false;
        }
    }
    return cuts;
}

// In a deep model the borders outweigh a block's own activations, so blocks go in pairs. The cut
// that goes is the one that saves the cheaper product: in a transformer, that after attention.
// What follows the last cut is kept, as its gradients come next.
static void choose_segments(const Recomputer *r) {
    enum { MANY_CUTS = 12 };
    Stretches cuts = find_cuts(r);
    for (size_t i = 0, first = 0; i < cuts.count; i++) {
        i += cuts.count >= MANY_CUTS && i + 1 < cuts.count && cuts.items[i].cost > 0 &&
             cuts.items[i].cost <= cuts.items[i + 1].cost;
        mark_segment(r, first, cuts.items[i].position);
        first = cuts.items[i].position + 1;
    }
}

// ---- Computing again

static bool is_dropped(const Recomputer *r, const Use *use) {
    const Node *producer = use->value ? use->value->producer : NULL;
    return producer && !op_has(use->node, OP_SHAPE_ONLY) &&
           r->positions[producer->id] < r->forward.count && r->repeats[r->positions[producer->id]];
}

// No node changes any state, so a batch norm's copy updates no statistic again.
static void repeat_node(const Recomputer *r, const Node *node, Node *user) {
    Model *model = r->graph->model;
    Node *copy = node_new(r->graph, user->previous, node->op_type, node->input_count, 0);
    Node links = *copy; // all else is the original's, so that it gets the same kernel
    *copy = *node;
    copy->id = links.id;
    copy->previous = links.previous;
    copy->next = links.next;
    copy->inputs = links.inputs;
    copy->outputs = links.outputs;
    copy->output_count = 0;
    copy->attributes = links.attributes;
    copy->name = arena_format(model->arena, "%s_recomputed", node_label(node));
    for (size_t i = 0; i < node->attributes.count; i++)
        attr_set(copy, node->attributes.items[i]);
    if (op_has(node, OP_RANDOM))
        attr_set_int(copy, DRAWS_AS, node->id);
    for (size_t i = 0; i < node->input_count; i++) {
        Value *input = node_input(node, i);
        node_set_input(copy, i, is_dropped(r, &node->inputs[i]) ? r->copies[input->id] : input);
    }
    for (size_t k = 0; k < node->output_count; k++) {
        const Value *output = node->outputs[k];
        if (output)
            r->copies[output->id] = value_derived(r->graph, output, "recomputed", output->type);
        node_set_output(copy, k, output ? r->copies[output->id] : NULL);
    }
}

// The producer of an input that has yet to be computed again; else null.
static Node *missing_producer(const Recomputer *r, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (is_dropped(r, &node->inputs[i]) && !r->copies[node_input(node, i)->id])
            return node_input(node, i)->producer;
    return NULL;
}

static void supply(const Recomputer *r, Node *user, Node **stack) {
    size_t depth = 1;
    stack[0] = user;
    while (depth > 0) {
        Node *producer = missing_producer(r, stack[depth - 1]);
        if (producer)
            stack[depth++] = producer;
        else if (--depth > 0)
            repeat_node(r, stack[depth], user);
    }
    for (size_t i = 0; i < user->input_count; i++)
        if (is_dropped(r, &user->inputs[i]))
            node_set_input(user, i, r->copies[node_input(user, i)->id]);
}

void recompute_activations(TrainingDraft *draft) {
    Arena *scratch = scratch_arena();
    Model *model = draft->model;
    Recomputer r = {scratch, model->graph,
                    .positions = NEW_ARRAY(scratch, size_t, model->node_count),
                    .is_data = NEW_ARRAY(scratch, bool, model->value_count),
                    .copies = NEW_ARRAY(scratch, Value *, model->value_count)};
    list_forward(&r, draft->objective);
    r.repeats = NEW_ARRAY(scratch, bool, r.forward.count);
    choose_segments(&r);
    Node **stack = NEW_ARRAY(scratch, Node *, r.forward.count + 1);
    for (Node *node = draft->objective->next; node; node = node->next)
        supply(&r, node, stack);
    arena_free(scratch);
    model_verify(model, "recomputing activations");
}
