// PyTorch's exporters store equal weights once, which would make training keep them equal. The
// older one leaves an Identity of the first weight in the place of each other. The newer one leaves
// no trace, but merges only small tensors, and its nodes tell their modules.
#include "ir/edit.h"
#include "passes/autodiff/new_weights.h"
#include "passes/autodiff/steps.h"
#include "passes/weights/formulas.h"
#include "passes/weights/kinds.h"

enum { LARGEST_MERGED = 1024 };

static bool is_copy(const Use *use) {
    return node_is(use->node, "Identity") && use->node->graph == use->value->graph;
}

static size_t count_direct_uses(const Value *weight) {
    size_t count = 0;
    FOR_USES(use, weight)
        count += !is_copy(use) && !op_has(use->node, OP_SHAPE_ONLY);
    return count;
}

static bool is_fresh_vector(const Literal *literal) {
    return literal->dtype == DTYPE_F32 && literal->rank == 1 && literal->count > 1 &&
           (is_filled_with(literal, 0) || is_filled_with(literal, 1));
}

static void make_weight(Value *value, const Value *like) {
    Literal *literal =
        arena_copy(value->graph->model->arena, like->initializer, 1, sizeof *literal);
    literal->origin = NULL;
    add_weight(value, literal);
}

static Value *part_copy(Use *use) {
    Value *weight = use->value, *copy = use->node->outputs[0];
    node_remove(use->node);
    make_weight(copy, weight);
    return copy;
}

// ---- As in checkpoints of version 1, which hold the copies by these names

static size_t untie_without_modules(Value *weight) {
    size_t copies = 0, parted = 0, direct = count_direct_uses(weight);
    for (Use *use = weight->uses, *next; direct && use; use = next) {
        next = use->next;
        copies += is_copy(use) && part_copy(use);
    }
    for (Use *use = is_fresh_vector(weight->initializer) ? weight->uses : NULL, *next;
         use && parted + 1 < direct; use = next) {
        next = use->next;
        if (op_has(use->node, OP_SHAPE_ONLY) || use_is_graph_output(use))
            continue;
        Value *copy = value_derived(weight->graph, weight, "copy", weight->type);
        make_weight(copy, weight);
        use_set(use, copy);
        parted++;
    }
    return copies + parted;
}

// ---- With what the modules tell

typedef struct {
    Arena *arena;
    const Catalog *catalog;
    Layers *layers;
    Map modules, containers; // those that have nodes, and those that have modules
    bool shares_layers;      // one layer stands at several places of a list, as in ALBERT
} Untier;

// One use of a weight, and the node that it leads to.
typedef struct {
    Use *use;
    const Use *reader;
    const char *module;
    const char *place; // equal for the uses of one parameter; null if that is not known
} Demand;
typedef VEC(Demand) Demands;

// The older exporter calls a module's second call "name_1".
static const char *first_call(const Untier *untier, const char *module) {
    const char *mark = strrchr(module, '_');
    if (!mark || !mark[1] || mark[1 + strspn(mark + 1, "0123456789")])
        return module;
    const char *stem = arena_string(untier->arena, module, (size_t)(mark - module));
    return map_get(&untier->modules, stem) ? stem : module;
}

static const char *role_of(const Untier *untier, const char *module, const Use *reader) {
    return arena_format(untier->arena, "%s %s %zu", module, reader->node->op_type,
                        use_index(reader));
}

// A module that holds others may have several parameters that one operator reads alike.
static const char *place_of(const Untier *untier, const char *module, const Use *reader) {
    if (!*module || map_get(&untier->containers, module))
        return NULL;
    module = reader->node->module ? module : first_call(untier, module);
    return role_of(untier,
                   untier->shares_layers ? path_without_numbers(untier->arena, module) : module,
                   reader);
}

// From the earliest on.
static Demands demands_on(const Untier *untier, const Stored *weight) {
    Demands demands = {0};
    FOR_USES(use, weight->value) {
        if (op_has(use->node, OP_SHAPE_ONLY) || use_is_graph_output(use))
            continue;
        const Use *reader = use;
        for (int i = 0; i < 8 && op_has(reader->node, OP_REARRANGES | OP_CONVERTS) &&
                        reader->node->outputs[0] && reader->node->outputs[0]->uses;
             i++)
            reader = reader->node->outputs[0]->uses;
        const char *module = catalog_module(untier->catalog, reader->node);
        PUSH(untier->arena, demands,
             (Demand){use, reader, module, place_of(untier, module, reader)});
    }
    for (size_t i = 0; i < demands.count / 2; i++) {
        Demand first = demands.items[i];
        demands.items[i] = demands.items[demands.count - 1 - i];
        demands.items[demands.count - 1 - i] = first;
    }
    return demands;
}

// Whether all read it at one place of different layers, as those that were copied from one do.
static bool spans_layers(const Untier *untier, Demands demands) {
    const char *role = NULL;
    bool differ = false;
    for (const Demand *demand = demands.items; demand < demands.items + demands.count; demand++) {
        const char *own =
            role_of(untier, path_without_numbers(untier->arena, demand->module), demand->reader);
        if (!demand->reader->node->module || (role && !same(role, own)))
            return false;
        role = own;
        differ |= !same(demand->module, demands.items[0].module);
    }
    return differ;
}

// The branches of an If read the same parameters, and only modules tell which use goes with which.
static bool can_be_paired(Demands demands) {
    bool has_places = true, is_one_graph = true;
    for (const Demand *demand = demands.items; demand < demands.items + demands.count; demand++) {
        has_places &= demand->place != NULL;
        is_one_graph &= demand->use->node->graph == demands.items[0].use->node->graph;
    }
    return has_places || is_one_graph;
}

// Whether the uses that are not behind an Identity are of different parameters.
static bool was_merged(const Untier *untier, const Stored *weight, Demands demands) {
    const Literal *literal = weight->literal;
    if (count_direct_uses(weight->value) < 2 || literal->count < 2 || !can_be_paired(demands))
        return false;
    StoredKind kind = stored_kind(untier->catalog, untier->layers, weight);
    if (is_fresh_vector(literal))
        return kind == KIND_PARAMETER || kind == KIND_RUNNING;
    if (kind != KIND_PARAMETER)
        return false;
    if (is_uniform(literal))
        return is_filled_with(literal, 0) || *demands.items[0].module;
    return literal->count <= LARGEST_MERGED && !untier->shares_layers &&
           spans_layers(untier, demands);
}

static const Demand *owner_of(const Stored *weight, Demands demands) {
    const Demand *owner = NULL;
    for (const Demand *demand = demands.items + demands.count; demand-- > demands.items;)
        if (!is_copy(demand->use) && (!owner || !path_is_in(weight->value->name, owner->module) ||
                                      path_is_in(weight->value->name, demand->module)))
            owner = demand;
    return owner;
}

// The name that the copy had in PyTorch, as far as that can be told.
static Value *named_copy(const Value *weight, const Demand *owner, const Demand *demand) {
    Model *model = weight->graph->model;
    bool is_alike = path_is_in(weight->name, owner->module) &&
                    same(owner->reader->node->op_type, demand->reader->node->op_type) &&
                    use_index(owner->reader) == use_index(demand->reader);
    const char *name = !*demand->module
                           ? arena_format(model->arena, "%s_copy", weight->name)
                           : arena_format(model->arena, "%s.%s", demand->module,
                                          is_alike ? weight->name + strlen(owner->module) + 1
                                                   : operand_name(demand->reader));
    Value *copy = value_new(weight->graph, fresh_name(model, name));
    make_weight(copy, weight);
    return copy;
}

static size_t untie(const Untier *untier, const Stored *weight, Demands demands, bool is_merged) {
    const Demand *owner = owner_of(weight, demands);
    Map by_place = {0};
    if (owner && owner->place)
        map_put(untier->arena, &by_place, owner->place, weight->value);
    size_t count = 0;
    for (const Demand *demand = demands.items; owner && demand < demands.items + demands.count;
         demand++) {
        bool is_a_copy = is_copy(demand->use);
        if (demand == owner || (!is_a_copy && !is_merged))
            continue;
        bool has_name = is_a_copy && is_path(node_output_name(demand->use->node));
        Value *own = demand->place && !has_name ? map_get(&by_place, demand->place) : NULL;
        count += !own;
        if (!own && is_a_copy)
            own = part_copy(demand->use);
        else
            use_set(demand->use, own = own ? own : named_copy(weight->value, owner, demand));
        if (demand->place)
            map_put(untier->arena, &by_place, demand->place, own);
    }
    return count;
}

static bool is_candidate(const Value *value) {
    return value->initializer && !value->graph->owner && dtype_in(value->type.dtype, FLOATS) &&
           value->initializer->rank > 0 && value->uses && value->uses->next;
}

static Untier untier_new(Arena *arena, const Model *model) {
    Untier untier = {arena, catalog_new(arena, model), find_layers(arena, model)};
    FOR_ALL_NODES(node, model->graph) {
        const char *module = catalog_module(untier.catalog, node);
        map_put(arena, &untier.modules, module, node);
        for (module = path_parent(arena, module); *module && !map_get(&untier.containers, module);
             module = path_parent(arena, module))
            map_put(arena, &untier.containers, module, node);
    }
    for (size_t i = 0; i < untier.catalog->tensors.count; i++) {
        const Stored *weight = untier.catalog->tensors.items[i];
        untier.shares_layers |= is_candidate(weight->value) && is_path(weight->value->name) &&
                                weight->literal->count > LARGEST_MERGED &&
                                reads_as_factor(weight->value->uses) &&
                                spans_layers(&untier, demands_on(&untier, weight));
    }
    return untier;
}

static size_t untie_all(const Model *model) {
    Arena *scratch = scratch_arena();
    Untier untier = untier_new(scratch, model);
    size_t count = untier.catalog->tensors.count, copies = 0;
    // All is judged first, since the catalog does not know the copies.
    Demands *demands = NEW_ARRAY(scratch, Demands, count);
    bool *are_merged = NEW_ARRAY(scratch, bool, count);
    for (size_t i = 0; i < count; i++) {
        const Stored *weight = untier.catalog->tensors.items[i];
        demands[i] = is_candidate(weight->value) ? demands_on(&untier, weight) : (Demands){0};
        are_merged[i] = demands[i].count && was_merged(&untier, weight, demands[i]);
    }
    for (size_t i = 0; i < count; i++)
        if (demands[i].count)
            copies += untie(&untier, untier.catalog->tensors.items[i], demands[i], are_merged[i]);
    arena_free(scratch);
    return copies;
}

size_t untie_weights(Model *model, bool as_first_release) {
    if (!as_first_release)
        return untie_all(model);
    size_t copies = 0;
    for (size_t i = 0, count = model->graph->initializers.count; i < count; i++)
        if (is_candidate(model->graph->initializers.items[i]))
            copies += untie_without_modules(model->graph->initializers.items[i]);
    return copies;
}
