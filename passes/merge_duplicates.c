// Common subexpression elimination. Exporters compute the same sizes and masks in every layer, and
// a decoder would pay for each of those at every token.
//
// Needs: a folded model.
// Leaves: no two nodes of a graph that must give the same results, and no dead code.
#include <inttypes.h>

#include "ir/edit.h"
#include "ops/constant.h"
#include "passes/passes.h"

static void add_bytes(Text *key, const void *bytes, size_t size) {
    char *digits = text_extend(key, 2 * size + 1);
    for (const unsigned char *byte = bytes; size > 0; size--, byte++) {
        *digits++ = (char)('a' + (*byte >> 4));
        *digits++ = (char)('a' + (*byte & 15));
    }
    *digits = ' ';
}

static void add_literal(Text *key, const Literal *literal) {
    enum { FEW_ELEMENTS = 16 };
    if (literal->count > FEW_ELEMENTS || !literal_lies_as_tensor(literal)) {
        text_add(key, "@%p ", (const void *)literal);
        return;
    }
    text_add(key, "=%d ", literal->dtype);
    add_bytes(key, literal->dims, literal->rank * sizeof *literal->dims);
    add_bytes(key, literal->bytes.data, literal->bytes.size);
}

static void add_attribute(Text *key, const Attribute *attribute) {
    text_add(key, ";%zu:%s %d ", strlen(attribute->name), attribute->name, attribute->kind);
    if (attribute->kind == ATTR_INT || attribute->kind == ATTR_INTS)
        add_bytes(key, attribute->ints, attribute->count * sizeof *attribute->ints);
    else if (attribute->kind == ATTR_FLOAT || attribute->kind == ATTR_FLOATS)
        add_bytes(key, attribute->floats, attribute->count * sizeof *attribute->floats);
    else if (attribute->kind == ATTR_STRING)
        add_bytes(key, attribute->strings->data, attribute->strings->size);
    else if (attribute->kind == ATTR_TENSOR)
        add_literal(key, attribute->tensors[0]);
    else
        text_add(key, "@%p ", (const void *)attribute);
}

static const char *key_of(Arena *arena, const Node *node) {
    Text key = text_new(arena);
    text_add(&key, "%" PRIu32 " %p %d ", node->graph->id, (const void *)node->def,
             node->arithmetic);
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (constant_of(input))
            add_literal(&key, constant_of(input));
        else
            text_add(&key, "#%" PRId64 " ", input ? (int64_t)input->id : -1);
    }
    for (size_t i = 0; i < node->output_count; i++)
        text_add(&key, ">%d ", node->outputs[i] ? (int)node->outputs[i]->type.dtype : -1);
    for (size_t i = 0; i < node->attributes.count; i++)
        add_attribute(&key, &node->attributes.items[i]);
    return key.chars;
}

// A graph's outputs keep their names.
static bool may_go(const Node *node) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && value_is_graph_output(node->outputs[i]))
            return false;
    return node->def && !op_has(node, OP_RANDOM);
}

void pass_merge_duplicates(Model *model) {
    Arena *scratch = scratch_arena();
    Map seen = {0};
    FOR_ALL_NODES(node, model->graph) {
        if (!may_go(node))
            continue;
        const char *key = key_of(scratch, node);
        const Node *first = map_get(&seen, key);
        if (!first)
            map_put(scratch, &seen, key, node);
        for (size_t i = 0; first && i < node->output_count; i++)
            if (node->outputs[i])
                value_replace_uses(node->outputs[i], first->outputs[i]);
    }
    arena_free(scratch);
    pass_remove_dead_code(model);
}
