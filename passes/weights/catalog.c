#include "passes/weights/catalog.h"

#include "ops/constant.h"
#include "ops/quantize/groups.h"

// ---- Readers

static bool hands_on(const Node *node) {
    return op_has(node, OP_REARRANGES | OP_CONVERTS) || node_is(node, "Slice") ||
           node_is(node, "Split") || is_dequantizer(node) || is_quantizer(node);
}

static Readers find_readers(Arena *arena, Value *stored) {
    Readers readers = {0};
    VEC(Value *) forms = {0};
    PUSH(arena, forms, stored);
    while (forms.count) {
        const Value *form = forms.items[--forms.count];
        FOR_USES(use, form) {
            bool is_handed_on = use_index(use) == 0 && hands_on(use->node);
            for (size_t k = 0; is_handed_on && k < use->node->output_count; k++)
                if (use->node->outputs[k])
                    PUSH(arena, forms, use->node->outputs[k]);
            if (!is_handed_on && !op_has(use->node, OP_SHAPE_ONLY | OP_CONVERTS))
                PUSH(arena, readers, use);
        }
    }
    return readers;
}

Stored *stored_behind(const Catalog *catalog, const Value *value) {
    enum { LONGEST_CHAIN = 32 };
    for (int i = 0; value && i < LONGEST_CHAIN && value->producer && hands_on(value->producer); i++)
        value = node_input(value->producer, 0);
    return value ? catalog->by_value[value->id] : NULL;
}

bool reads_as_embedding(const Use *reader) {
    const Node *node = reader->node;
    if (node_is(node, "Gather") && use_index(reader) == 0) {
        const Literal *table = value_literal_behind(reader->value);
        return (!table || table->rank > 1) && !value_literal_behind(node_input(node, 1));
    }
    if (same(node->op_type, "EmbedLayerNormalization"))
        return use_index(reader) >= 2 && use_index(reader) <= 4;
    return same(node->op_type, "GatherBlockQuantized") && use_index(reader) == 0;
}

bool reads_as_factor(const Use *reader) {
    const Node *node = reader->node;
    size_t i = use_index(reader);
    if (node_is(node, "MatMulInteger") || node_is(node, "ConvInteger"))
        return i < 2;
    if (node_is(node, "LSTM") || node_is(node, "GRU") || node_is(node, "RNN"))
        return i < 3;
    return op_class(node) == CLASS_ALLOW && !node_is(node, "Gather") &&
           !reads_as_embedding(reader) &&
           !input_in(i, node->def->bias_inputs | node->def->fixed_inputs);
}

bool is_embedding_table(const Stored *stored) {
    for (size_t i = 0; i < stored->readers.count; i++)
        if (reads_as_embedding(stored->readers.items[i]))
            return true;
    return false;
}

const char *operand_name(const Use *reader) {
    const Node *node = reader->node;
    bool is_bias =
        (node->def && input_in(use_index(reader), node->def->bias_inputs)) ||
        (use_index(reader) == 2 && strstr(node->op_type, "Normalization") && !node->def->expand);
    return is_bias ? "bias" : "weight";
}

// ---- Names

const char *catalog_module(const Catalog *catalog, const Node *node) {
    const char *module = module_of_node(catalog->arena, node);
    return node->module ? module : corrected(&catalog->corrections, module);
}

// A name that is a path is right, though a folded node may claim another module. Only a tied weight
// has more.
static void find_paths(const Catalog *catalog, Stored *stored) {
    const char *name = stored->value->name;
    bool is_tied = stored->readers.count > 1 || is_embedding_table(stored);
    if (is_path(name))
        PUSH(catalog->arena, stored->paths, name);
    for (size_t i = stored->readers.count; i-- > 0;) {
        const Use *reader = stored->readers.items[i];
        const char *module = catalog_module(catalog, reader->node);
        bool is_layer = reads_as_factor(reader) || reads_as_embedding(reader);
        if (*module && (!is_path(name) || (is_tied && is_layer && !path_is_in(name, module))))
            PUSH(catalog->arena, stored->paths,
                 arena_format(catalog->arena, "%s.%s", module, operand_name(reader)));
    }
    if (!stored->paths.count)
        PUSH(catalog->arena, stored->paths, name);
}

bool is_anonymous(const Catalog *catalog, const Stored *stored) {
    const char *name = stored->value->name;
    if (is_path(name) || !stored->readers.count)
        return false;
    const Node *reader = stored->readers.items[0]->node;
    // Elsewhere, as in TensorFlow, the name is the scope's path with slashes.
    return (!strchr(name, '/') && *catalog_module(catalog, reader)) ||
           strncmp(name, "onnx::", strlen("onnx::")) == 0 ||
           (reader->module && strncmp(name, "val_", strlen("val_")) == 0);
}

// The initializer keeps the name that TorchScript gave to the node's output.
bool is_constant_node(const Stored *stored) {
    const char *last_part = strrchr(stored->value->name, '/');
    return stored->value->producer ||
           (last_part && (same(last_part, "/Constant_output_0") ||
                          glob_matches("/Constant_*_output_0", last_part)));
}

// ---- The catalog

static void add_tensor(Catalog *catalog, Value *value) {
    const Literal *literal = value ? value_literal(value) : NULL;
    if (!literal || literal->sparse_values || literal->count == 0 ||
        !(dtype_in(literal->dtype, FLOATS) ||
          (dtype_in(literal->dtype, CODE_TYPES) && literal->rank > 1)))
        return;
    Stored *stored = catalog->by_value[value->id] = NEW(catalog->arena, Stored);
    *stored = (Stored){value, literal, find_readers(catalog->arena, value)};
    PUSH(catalog->arena, catalog->tensors, stored);
    const Node *reader = stored->readers.count == 1 ? stored->readers.items[0]->node : NULL;
    if (reader && !reader->module && is_path(value->name))
        learn_correction(&catalog->corrections, module_of_node(catalog->arena, reader),
                         path_parent(catalog->arena, value->name));
}

Catalog *catalog_new(Arena *arena, const Model *model) {
    Catalog *catalog = NEW(arena, Catalog);
    *catalog = (Catalog){arena, .by_value = NEW_ARRAY(arena, Stored *, model->value_count),
                         .corrections = {arena}};
    FOR_GRAPHS(graph, model->graph)
        for (size_t i = 0; i < graph->initializers.count; i++)
            add_tensor(catalog, graph->initializers.items[i]);
    FOR_ALL_NODES(node, model->graph)
        add_tensor(catalog, node_output(node, 0));
    for (size_t i = 0; i < catalog->tensors.count; i++)
        find_paths(catalog, catalog->tensors.items[i]);
    return catalog;
}

// ---- Patterns

static const char NODE_PREFIX[] = "node:";

Pattern pattern_new(Arena *arena, const char *text) {
    bool names_nodes = strncmp(text, NODE_PREFIX, strlen(NODE_PREFIX)) == 0;
    const char *glob = text + (names_nodes ? strlen(NODE_PREFIX) : 0);
    return (Pattern){text, glob, arena_format(arena, "%s.*", glob), names_nodes, {glob}};
}

static Match match_text(const char *glob, const char *name) {
    if (!*name || !glob_matches(glob, name))
        return NO_MATCH;
    return same(glob, name) ? MATCHES_NAME : same(glob, "*") ? MATCHES_ALL : MATCHES_GLOB;
}

// A rule for a function call covers what is inside it.
static Match match_node(const char *glob, const Node *node) {
    Match best = NO_MATCH;
    for (; node; node = node->call)
        best =
            MAX(best, MAX(match_text(glob, node->name), match_text(glob, node_output_name(node))));
    return best;
}

Match pattern_match_name(const Pattern *pattern, const Stored *stored) {
    return pattern->names_nodes ? match_node(pattern->glob, stored->value->producer)
                                : match_text(pattern->glob, stored->value->name);
}

static Match match_readers(Pattern *pattern, const Stored *stored) {
    enum { LONGEST_CHAIN = 32 };
    Match best = NO_MATCH;
    for (size_t i = 0; i < stored->readers.count; i++) {
        const Use *use = stored->readers.items[i];
        for (int steps = 0; steps < LONGEST_CHAIN && !use_is_graph_output(use); steps++) {
            best = MAX(best, match_node(pattern->glob, use->node));
            nearest_offer(&pattern->nearest, node_label(use->node));
            if (use->value == stored->value)
                break;
            use = &use->value->producer->inputs[0];
        }
    }
    return best;
}

Match pattern_match(Pattern *pattern, const Stored *stored) {
    Match best = pattern_match_name(pattern, stored);
    if (pattern->names_nodes) {
        Match of_readers = match_readers(pattern, stored);
        return MAX(best, of_readers);
    }
    for (size_t i = 0; i < stored->paths.count; i++) {
        const char *path = stored->paths.items[i];
        Match own = match_text(pattern->glob, path);
        best = MAX(best, own                                     ? own
                         : glob_matches(pattern->contents, path) ? MATCHES_GLOB
                                                                 : NO_MATCH);
    }
    nearest_offer(&pattern->nearest, stored->paths.items[0]);
    return best;
}

void fail_unmatched(const char *flag, const Pattern *pattern, const char *things) {
    if (!pattern->nearest.best)
        fail("%s %s matches nothing, as the model has no %s", flag, pattern->text, things);
    fail("%s %s matches no %s%s; did you mean %s%s?", flag, pattern->text,
         pattern->names_nodes ? "node that has a " : "", things,
         pattern->names_nodes ? NODE_PREFIX : "", pattern->nearest.best);
}
