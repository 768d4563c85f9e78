#include "runtime/program.h"

#include "ops/op.h"

typedef struct {
    Arena *arena;
    Program program;
    size_t *positions;        // by node id
    const Graph **last_taker; // by value id: the last graph that took it as an argument
} Builder;

static void add_captures(Builder *builder, Routine *routine, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *value = node_input(node, i);
        if (value && value->graph != routine->graph && !value_is_constant(value) &&
            builder->last_taker[value->id] != routine->graph) {
            builder->last_taker[value->id] = routine->graph;
            PUSH(builder->arena, routine->arguments, value);
        }
    }
}

static void trace_lifetime(Builder *builder, const Value *value) {
    const Node *node = value->producer;
    Lifetime *lifetimes = builder->program.lifetimes;
    const Value *owner = value;
    if (op_has(node, OP_VIEW)) {
        const Value *source = node_input(node, 0);
        // Inputs, constants and outer values outlive the graph's run.
        bool is_local = source->producer && source->graph == node->graph;
        owner = is_local ? lifetimes[source->id].owner : NULL;
    }
    lifetimes[value->id].owner = owner;
    if (!owner)
        return;
    Lifetime *lifetime = &lifetimes[owner->id];
    lifetime->last_step = MAX(lifetime->last_step, builder->positions[node->id]);
    FOR_USES(use, value) {
        const Node *user = node_ancestor_in(use->node, node->graph);
        if (user == node->graph->results) {
            lifetime->escapes = true;
            lifetime->output = use_index(use);
        }
        if (!op_has(use->node, OP_SHAPE_ONLY))
            lifetime->last_step = MAX(lifetime->last_step, builder->positions[user->id]);
    }
}

static void add_step(Builder *builder, Routine *routine, const Node *node) {
    builder->positions[node->id] = routine->steps.count;
    Step step = {node, node->id, op_has(node, OP_VIEW)};
    for (size_t i = 0; i < node->input_count; i++)
        if (node_input(node, i) && !value_is_constant(node_input(node, i)))
            PUSH(builder->arena, step.reads, node_input(node, i)->id);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            PUSH(builder->arena, step.writes, node->outputs[i]->id);
    routine->write_count += step.writes.count;
    PUSH(builder->arena, routine->steps, step);
    add_captures(builder, routine, node);
}

static void build_routine(Builder *builder, const Graph *graph) {
    Routine *routine = &builder->program.routines[graph->id];
    routine->graph = graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        PUSH(builder->arena, routine->arguments, graph->inputs.items[i].value);
    FOR_NODES(node, graph)
        add_step(builder, routine, node);
    add_step(builder, routine, graph->results);
    FOR_NODES(node, graph)
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                trace_lifetime(builder, node->outputs[i]);
    FOR_NODES(node, graph)
        for (size_t i = 0; i < node->output_count; i++) {
            const Value *value = node->outputs[i];
            const Lifetime *lifetime = value ? &builder->program.lifetimes[value->id] : NULL;
            if (lifetime && lifetime->owner == value)
                PUSH(builder->arena, routine->steps.items[lifetime->last_step].dying, value->id);
        }
}

Program program_new(Arena *arena, const Model *model) {
    Arena *scratch = scratch_arena();
    Builder builder = {
        .arena = arena,
        .program = {model, NEW_ARRAY(arena, Routine, model->graph_count),
                    NEW_ARRAY(arena, Lifetime, model->value_count)},
        .positions = NEW_ARRAY(scratch, size_t, model->node_count),
        .last_taker = NEW_ARRAY(scratch, const Graph *, model->value_count),
    };
    FOR_GRAPHS(graph, model->graph)
        build_routine(&builder, graph);
    arena_free(scratch);
    return builder.program;
}
