#include "runtime/optim/fingerprint.h"

uint64_t fingerprint_number(uint64_t so_far, uint64_t number) {
    uint64_t bits = (so_far ^ number) * 0xbf58476d1ce4e5b9 + 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 29)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 32);
}

uint64_t fingerprint_bytes(uint64_t so_far, const void *bytes, size_t size) {
    enum { LANES = 4 }; // independent chains, which hide the multiplier's latency
    uint64_t lanes[LANES] = {so_far, size, 1, 2}, words[LANES];
    for (size_t done = 0; done < size; done += sizeof words) {
        if (size - done >= sizeof words) {
            memcpy(words, (const char *)bytes + done, sizeof words);
        } else {
            memset(words, 0, sizeof words);
            memcpy(words, (const char *)bytes + done, size - done);
        }
        for (int i = 0; i < LANES; i++)
            lanes[i] = fingerprint_number(lanes[i], words[i]);
    }
    uint64_t hash = 0;
    for (int i = 0; i < LANES; i++)
        hash = fingerprint_number(hash, lanes[i]);
    return hash;
}

static uint64_t add_text(uint64_t hash, const char *text) {
    return fingerprint_bytes(hash, text, strlen(text));
}

static uint64_t add_literal(uint64_t hash, const Literal *literal) {
    if (literal->sparse_values)
        return add_literal(add_literal(hash, literal->sparse_values), literal->sparse_indices);
    hash = fingerprint_number(hash, literal->dtype);
    hash = fingerprint_bytes(hash, literal->dims, literal->rank * sizeof *literal->dims);
    Arena *scratch = scratch_arena();
    Bytes bytes = literal->sum ? (Bytes){literal_elements(scratch, literal), literal_size(literal)}
                               : literal->bytes;
    hash = fingerprint_bytes(hash, bytes.data, bytes.size);
    arena_free(scratch);
    input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
    return hash;
}

static uint64_t add_attribute(uint64_t hash, const Attribute *attribute) {
    hash = add_text(hash, attribute->name);
    AttrKind kind = attribute->kind;
    for (size_t i = 0; i < attribute->count; i++)
        if (kind == ATTR_FLOAT || kind == ATTR_FLOATS)
            hash = fingerprint_bytes(hash, &attribute->floats[i], sizeof(float));
        else if (kind == ATTR_INT || kind == ATTR_INTS)
            hash = fingerprint_number(hash, (uint64_t)attribute->ints[i]);
        else if (kind == ATTR_STRING || kind == ATTR_STRINGS)
            hash = fingerprint_bytes(hash, attribute->strings[i].data, attribute->strings[i].size);
        else if (kind == ATTR_TENSOR || kind == ATTR_TENSORS)
            hash = add_literal(hash, attribute->tensors[i]);
    return hash;
}

static uint64_t add_graph(uint64_t hash, Graph *root) {
    FOR_GRAPHS(graph, root)
        for (size_t i = 0; i < graph->initializers.count; i++) {
            const Value *value = graph->initializers.items[i];
            hash = add_literal(add_text(hash, value->name), value->initializer);
        }
    FOR_ALL_NODES(node, root) {
        hash = add_text(add_text(hash, node->op_type), node_output_name(node));
        for (size_t i = 0; i < node->input_count; i++)
            hash = add_text(hash, node_input(node, i) ? node_input(node, i)->name : "");
        for (size_t i = 0; i < node->attributes.count; i++)
            hash = add_attribute(hash, &node->attributes.items[i]);
    }
    return hash;
}

uint64_t fingerprint_model(const Model *model) {
    uint64_t hash = add_graph(0, model->graph);
    for (size_t i = 0; i < model->functions.count; i++)
        hash = add_graph(hash, model->functions.items[i].body);
    return hash;
}
