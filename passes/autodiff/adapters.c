// Needs: a typed model.
// Leaves: the same results, since each B starts as zeros.
//
// An adapter is a branch beside its product, y + (x A) B, which costs little. An operator that does
// more than multiply gets the sum W + A B as its weight instead.
#include "base/path.h"
#include "ir/edit.h"
#include "passes/autodiff/new_weights.h"
#include "passes/autodiff/steps.h"
#include "passes/weights/kinds.h"
#include "passes/weights/linear.h"

// The layers that have one weight.
typedef struct {
    VEC(Linear) layers;
    bool takes_branches;
} Site;

static Site site_of(const Catalog *catalog, const Stored *weight) {
    Site site = {.takes_branches = true};
    for (size_t i = weight->readers.count; i-- > 0;) {
        Linear layer = linear_at(catalog, weight->readers.items[i]);
        if (!layer.node)
            continue;
        PUSH(catalog->arena, site.layers, layer);
        site.takes_branches &= layer.y && layer.is_transposed == site.layers.items[0].is_transposed;
    }
    return site;
}

// ---- The nodes

static Builder builder_after(Graph *graph, Node *previous, const Adapter *adapter) {
    return (Builder){graph, previous,
                     arena_format(graph->model->arena, "%s.lora", adapter->module)};
}

static Value *scaled(Builder *builder, Value *value, float scale) {
    if (scale == 1)
        return value;
    Value *factor = build_constant(builder, DTYPE_F32, (Shape){0}, &scale);
    return BUILD(builder, "Mul", value, build_cast(builder, factor, value->type.dtype));
}

static void add_branch(const Linear *layer, const Adapter *adapter) {
    Node *last = layer->y->producer;
    Builder builder = builder_after(last->graph, last, adapter);
    DType dtype = layer->y->type.dtype;
    Value *low = BUILD(&builder, "MatMul", layer->x, build_cast(&builder, adapter->a, dtype));
    low = scaled(&builder, low, adapter->scale);
    Value *change = BUILD(&builder, "MatMul", low, build_cast(&builder, adapter->b, dtype));
    Node *sum = BUILD(&builder, "Add", change, change)->producer;
    node_interpose(last, 0, sum, "base");
}

static void add_to_weight(Value *weight, const Adapter *adapter) {
    Builder builder = builder_after(weight->graph, NULL, adapter);
    Value *change =
        BUILD(&builder, "MatMul", scaled(&builder, adapter->a, adapter->scale), adapter->b);
    if (adapter->is_transposed)
        change = BUILD(&builder, "Transpose", change);
    if (adapter->filters.rank)
        change = build_reshape(&builder, change, adapter->filters);
    change = build_cast(&builder, change, weight->type.dtype);
    Value *sum = BUILD(&builder, "Add", change, change);
    for (Use *use = weight->uses, *next; use; use = next) {
        next = use->next;
        if (!use_is_graph_output(use))
            use_set(use, sum);
    }
    node_set_input(sum->producer, 0, weight);
}

static void attach(const Site *site, const Adapter *adapter) {
    if (!site->takes_branches)
        add_to_weight(site->layers.items[0].weight->value, adapter);
    for (size_t i = 0; site->takes_branches && i < site->layers.count; i++)
        add_branch(&site->layers.items[i], adapter);
}

static Value *copy_into(Graph *graph, const Value *weight) {
    Value *copy = value_new(graph, weight->name);
    add_weight(copy, weight->initializer);
    return copy;
}

void attach_unmerged(Model *copy, const Adapters *adapters) {
    Arena *scratch = scratch_arena();
    Map by_weight = {0};
    for (size_t i = 0; i < adapters->count; i++)
        if (!adapters->items[i].can_merge)
            map_put(scratch, &by_weight, adapters->items[i].weight->name, &adapters->items[i]);
    reserve_node_names(copy);
    const Catalog *catalog = catalog_new(scratch, copy);
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const Stored *weight = catalog->tensors.items[i];
        const Adapter *found = map_get(&by_weight, weight->value->name);
        if (!found || weight->value->graph != copy->graph)
            continue;
        Adapter adapter = *found;
        adapter.a = copy_into(copy->graph, adapter.a);
        adapter.b = copy_into(copy->graph, adapter.b);
        Site site = site_of(catalog, weight);
        attach(&site, &adapter);
    }
    arena_free(scratch);
}

// ---- Where they go

typedef struct {
    Model *model;
    const TrainingRequest *request;
    const Catalog *catalog;
    Layers *layers;
    const Stored *output_weight;
    // For each target: itself, and as the end of a longer path, as PEFT reads it.
    Pattern (*patterns)[2];
    bool *have_matched;
} Search;

static bool is_target(const Search *search, const Stored *weight, const Linear *layer) {
    size_t count = search->request->adapters.targets.count;
    if (count == 0)
        return !layer->is_convolution && weight != search->output_weight &&
               !is_embedding_table(weight);
    bool is_matched = false;
    for (size_t i = 0; i < count; i++)
        if (pattern_match(&search->patterns[i][0], weight) ||
            pattern_match(&search->patterns[i][1], weight))
            is_matched = search->have_matched[i] = true;
    return is_matched;
}

static bool can_adapt(const Search *search, const Stored *weight, const Site *site) {
    if (!site->layers.count || is_constant_node(weight) ||
        weight->value->graph != search->model->graph)
        return false;
    StoredKind kind = stored_kind(search->catalog, search->layers, weight);
    return kind == KIND_PARAMETER || (kind == KIND_CODES && site->takes_branches);
}

static const char *module_of(const Catalog *catalog, const Stored *weight, const Linear *layer) {
    const char *name = weight->value->name, *module = catalog_module(catalog, layer->node);
    if (is_path(name) && path_has_suffix(name, ".weight") && !is_embedding_table(weight))
        return path_parent(catalog->arena, name);
    return *module ? module : name;
}

static Adapter adapter_new(const Search *search, const Stored *weight, const Site *site) {
    const TrainingRequest *request = search->request;
    const Linear *layer = &site->layers.items[0];
    Model *model = search->model;
    Arena *arena = model->arena;
    const char *module = module_of(search->catalog, weight, layer);
    if (map_get(&model->names, arena_format(arena, "%s.lora_A", module)))
        module = weight->value->name; // the module has several layers
    int64_t rank = request->adapters.rank;
    const char *a = fresh_name(model, arena_format(arena, "%s.lora_A", module));
    const char *b = fresh_name(model, arena_format(arena, "%s.lora_B", module));
    bool is_only_adapted = site->layers.count == weight->readers.count;
    bool is_quantized = false;
    for (size_t i = 0; i < site->layers.count; i++)
        is_quantized |= site->layers.items[i].is_quantized;
    return (Adapter){arena_format(arena, "%s", module),
                     weight->value,
                     fresh_weight(model->graph, a, DTYPE_F32, SHAPE(layer->inputs, rank),
                                  layer->inputs, request->seed),
                     fresh_weight(model->graph, b, DTYPE_F32, SHAPE(rank, layer->outputs), 0, 0),
                     (float)(request->adapters.alpha / (double)rank),
                     layer->is_convolution
                         ? shape_from(weight->literal->dims, weight->literal->rank)
                         : (Shape){0},
                     layer->is_transposed,
                     !site->takes_branches || (is_only_adapted && !is_quantized)};
}

static Search search_new(Arena *arena, Model *model, const TrainingRequest *request,
                         const Training *training) {
    const Patterns *targets = &request->adapters.targets;
    Search search = {model,
                     request,
                     catalog_new(arena, model),
                     find_layers(arena, model),
                     .patterns = arena_array(arena, targets->count, sizeof *search.patterns),
                     .have_matched = NEW_ARRAY(arena, bool, targets->count)};
    Value *output = model->graph->outputs[training->loss_source].value;
    search.output_weight = find_output_layer(search.catalog, search.layers, output).layer.weight;
    for (size_t i = 0; i < targets->count; i++) {
        search.patterns[i][0] = pattern_new(arena, targets->items[i]);
        search.patterns[i][1] = pattern_new(arena, arena_format(arena, "*.%s", targets->items[i]));
    }
    return search;
}

void add_adapters(Arena *arena, Model *model, const TrainingRequest *request, Training *training) {
    Arena *scratch = scratch_arena();
    Search search = search_new(scratch, model, request, training);
    VEC(Site) sites = {0};
    for (size_t i = 0; i < search.catalog->tensors.count; i++) {
        const Stored *weight = search.catalog->tensors.items[i];
        Site site = site_of(search.catalog, weight);
        if (weight->value->id < training->first_new_value && can_adapt(&search, weight, &site) &&
            is_target(&search, weight, &site.layers.items[0]))
            PUSH(scratch, sites, site);
    }
    for (size_t i = 0; i < request->adapters.targets.count; i++)
        if (!search.have_matched[i])
            fail_unmatched("--lora-on", &search.patterns[i][0], "layer to adapt");
    if (sites.count == 0)
        fail(
            "--lora finds no product with a weight but the output layer; name the layers to adapt, "
            "which may be convolutions, with --lora-on");
    size_t unmerged = 0;
    for (const Site *site = sites.items; site < sites.items + sites.count; site++) {
        Adapter adapter = adapter_new(&search, site->layers.items[0].weight, site);
        attach(site, &adapter);
        PUSH(arena, training->adapters, adapter);
        unmerged += !adapter.can_merge;
    }
    if (unmerged)
        ADD_NOTE(arena, training,
                 "%zu of the %zu adapters will stay nodes of their own in the written model, since "
                 "their weights are quantised or shared",
                 unmerged, sites.count);
    arena_free(scratch);
}
