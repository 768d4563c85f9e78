// Topological sorting, depth first and without recursion, since chains of nodes can be long.
#include "ir/edit.h"

typedef enum { UNSEEN, OPEN, PLACED } Mark;

typedef struct {
    VEC(Node *) needs; // producers of what the node and its subgraphs read
    size_t visited;
    Mark mark;
} Entry;

typedef struct {
    Entry *entries;
    uint32_t lowest_id;
} Table;

static Entry *entry_of(Table table, const Node *node) {
    return &table.entries[node->id - table.lowest_id];
}

static Table collect_needs(Arena *arena, const Graph *graph) {
    uint32_t lowest = UINT32_MAX, highest = 0;
    FOR_NODES(node, graph) {
        lowest = MIN(lowest, node->id);
        highest = MAX(highest, node->id);
    }
    Table table = {NEW_ARRAY(arena, Entry, highest - lowest + 1), lowest};
    FOR_NODES(node, graph)
        for (size_t i = 0; i < node->output_count; i++)
            for (Use *use = node->outputs[i] ? node->outputs[i]->uses : NULL; use;
                 use = use->next) {
                const Node *user = node_ancestor_in(use->node, graph);
                if (user && user != graph->results)
                    PUSH(arena, entry_of(table, user)->needs, node);
            }
    return table;
}

void graph_sort(Graph *graph) {
    if (!graph->first)
        return;
    Arena *scratch = scratch_arena();
    Table table = collect_needs(scratch, graph);
    VEC(Node *) path = {0};
    Node *placed = NULL; // the last of the sorted nodes, which gather at the front
    while (placed != graph->last) {
        if (path.count == 0)
            PUSH(scratch, path, placed ? placed->next : graph->first);
        Node *node = path.items[path.count - 1];
        Entry *entry = entry_of(table, node);
        entry->mark = OPEN;
        if (entry->visited < entry->needs.count) {
            Node *need = entry->needs.items[entry->visited++];
            if (entry_of(table, need)->mark == OPEN)
                fail_at(need, "it depends on its own result, so the graph has a cycle");
            if (entry_of(table, need)->mark == UNSEEN)
                PUSH(scratch, path, need);
        } else {
            entry->mark = PLACED;
            node_move(node, placed);
            placed = node;
            path.count--;
        }
    }
    arena_free(scratch);
}
