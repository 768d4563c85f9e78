// A new last layer: in place of a classifier's own, or after the features of a model that has none.
//
// Needs: a typed model, and the loss source.
// Leaves: a valid model at the same opset, whose outputs are declared with the new size.
#include <inttypes.h>

#include "base/path.h"
#include "ir/edit.h"
#include "ops/constant.h"
#include "passes/autodiff/new_weights.h"
#include "passes/autodiff/steps.h"
#include "passes/weights/formulas.h"
#include "passes/weights/linear.h"

typedef struct {
    Arena *arena; // the training's
    Graph *graph;
    const TrainingRequest *request;
    Training *training;
    const Catalog *catalog;
    const Layers *layers;
} Surgery;

// Removes all that only served what was cut off.
static void sweep(Graph *graph) {
    pass_remove_dead_code(graph->model);
    Arena *scratch = scratch_arena();
    bool *is_listed = NEW_ARRAY(scratch, bool, graph->model->value_count);
    for (size_t i = 0; i < graph->initializers.count; i++) {
        Value *weight = graph->initializers.items[i];
        if (!weight->uses && weight->initializer->rank > 0) {
            weight->is_input = false;
            weight->initializer = NULL;
        }
        is_listed[weight->id] = true;
    }
    for (size_t i = 0; i < graph->value_info.count; i++)
        if (graph->value_info.items[i].value && !is_listed[graph->value_info.items[i].value->id])
            graph->value_info.items[i].value->initializer = NULL;
    graph_prune_inputs(graph);
    graph_prune_values(graph);
    arena_free(scratch);
}

// The new weights take the names of the old ones, if those are gone.
static void rename_weight(Value *weight, const char *module, const char *role) {
    Model *model = weight->graph->model;
    const char *name = arena_format(model->arena, "%s.%s", module, role);
    Arena *scratch = scratch_arena();
    FOR_GRAPHS(graph, weight->graph) {
        GraphValues values = graph_values(scratch, graph);
        for (size_t i = 0; i < values.count; i++)
            if (same(values.items[i]->name, name))
                name = fresh_name(model, name);
    }
    arena_free(scratch);
    reserve_name(model, weight->name = name);
}

typedef struct {
    const char *module;
    Value *weight, *bias;
} Head;

// A product's weight is [inputs, classes], and that of Gemm or Conv has the classes first.
static Head head_new(const Surgery *surgery, const char *module, DType dtype, Shape shape,
                     int64_t inputs) {
    Model *model = surgery->graph->model;
    int64_t seed = surgery->request->seed, classes = surgery->request->head.classes;
    return (Head){
        arena_format(model->arena, "%s", module),
        fresh_weight(surgery->graph, fresh_name(model, "new weight"), dtype, shape, inputs, seed),
        fresh_weight(surgery->graph, fresh_name(model, "new bias"), dtype, SHAPE(classes), inputs,
                     seed)};
}

static void finish(const Surgery *surgery, const Head *head, bool is_transposed) {
    sweep(surgery->graph);
    rename_weight(head->weight, head->module, "weight");
    rename_weight(head->bias, head->module, "bias");
    surgery->training->head = (NewHead){head->module, head->weight, head->bias, is_transposed};
}

// ---- Replacing a layer

static const char *module_of(const Surgery *surgery, const Linear *layer) {
    const Stored *weight = layer->weight;
    const char *module = catalog_module(surgery->catalog, layer->node);
    if (is_path(weight->value->name) && path_has_suffix(weight->value->name, ".weight") &&
        weight->readers.count == 1)
        return path_parent(surgery->catalog->arena, weight->value->name);
    return *module ? module : "head";
}

static bool resize_constant(Use *use, int64_t old, int64_t classes) {
    const Literal *literal = value_literal_behind(use->value);
    if (!literal || literal->dtype != DTYPE_I64 || literal->count > MAX_RANK)
        return false;
    Shape sizes = {(int)literal->count};
    literal_read(literal, 0, literal->count, sizes.dims);
    for (int axis = sizes.rank - 1; axis >= 0; axis--)
        if (sizes.dims[axis] == old) {
            sizes.dims[axis] = classes;
            Builder builder = {use->node->graph, .prefix = node_label(use->node)};
            use_set(use, build_constant(&builder, DTYPE_I64, SHAPE(sizes.rank), sizes.dims));
            return true;
        }
    return false;
}

// An exporter may have folded the number of classes into the target of a Reshape, or a part of it.
static void resize_target(Node *reshape, int64_t old, int64_t classes) {
    const Value *target = node_input(reshape, 1);
    if (!target || resize_constant(&reshape->inputs[1], old, classes))
        return;
    Node *parts = target->producer;
    if (!parts || !node_is(parts, "Concat") || target->uses->next)
        return;
    for (size_t i = parts->input_count; i-- > 0;)
        if (resize_constant(&parts->inputs[i], old, classes))
            return;
}

// A factor or a shift for each of the old classes means nothing for the new ones.
static void neutralise(const Surgery *surgery, Node *node, int64_t old) {
    bool scales = node_is(node, "Mul") || node_is(node, "Div");
    for (size_t i = 0; (scales || node_is(node, "Add")) && i < node->input_count; i++) {
        const Value *operand = node_input(node, i);
        const Literal *literal = value_literal_behind(operand);
        if (!literal || literal->count != old || long_axes(literal) != 1)
            continue;
        ADD_NOTE(surgery->arena, surgery->training,
                 "'%s' has a number for each of the old outputs, and goes with them",
                 operand->name);
        Builder builder = {node->graph, node->previous, node_label(node)};
        Value *neutral = build_constant(&builder, DTYPE_F32, (Shape){0}, &(float){scales});
        node_set_input(node, i, build_cast(&builder, neutral, operand->type.dtype));
    }
}

// Where several axes have the old size, a convolution's classes are first and a product's last.
static void resize_declaration(Declaration *declared, const Linear *layer, int64_t classes) {
    int found = -1;
    for (int axis = declared->rank > 1; axis < declared->rank; axis++)
        if (declared->dims[axis].size == layer->outputs && (found < 0 || !layer->is_convolution))
            found = axis;
    if (found < 0)
        return;
    Arena *arena = declared->value->graph->model->arena;
    Dim *dims = arena_copy(arena, declared->dims, (size_t)declared->rank, sizeof *dims);
    dims[found].size = classes;
    *declared = (Declaration){declared->value, declared->type, declared->rank, dims};
}

static void resize_results(const Surgery *surgery, const Linear *layer, const Value *scores) {
    Graph *graph = surgery->graph;
    int64_t classes = surgery->request->head.classes;
    // The values that this adds have higher ids, but only nodes that it has passed read them.
    bool *has_classes = NEW_ARRAY(surgery->catalog->arena, bool, graph->model->value_count);
    has_classes[scores->id] = true;
    FOR_NODES(node, graph) {
        bool reads = false;
        for (size_t i = 0; i < node->input_count; i++)
            reads |= node_input(node, i) && has_classes[node_input(node, i)->id];
        for (size_t k = 0; reads && k < node->output_count; k++)
            if (node->outputs[k])
                has_classes[node->outputs[k]->id] = true;
        if (reads && node_is(node, "Reshape"))
            resize_target(node, layer->outputs, classes);
        else if (reads)
            neutralise(surgery, node, layer->outputs);
    }
    for (size_t i = 0; i < graph->results->input_count; i++)
        if (has_classes[graph->outputs[i].value->id])
            resize_declaration(&graph->outputs[i], layer, classes);
    for (Declaration *info = graph->value_info.items;
         info && info < graph->value_info.items + graph->value_info.count; info++)
        if (info->value && has_classes[info->value->id])
            info->rank = -1;
}

static Value *convolve(Builder *builder, const Linear *layer, const Head *head) {
    Value *y = BUILD(builder, "Conv", node_input(layer->node, 0), head->weight, head->bias);
    for (size_t i = 0; i < layer->node->attributes.count; i++)
        attr_set(y->producer, layer->node->attributes.items[i]);
    return y;
}

static void replace_layer(const Surgery *surgery, const OutputLayer *old) {
    const Linear *layer = &old->layer;
    int64_t classes = surgery->request->head.classes;
    bool is_gemm = node_is(layer->node, "Gemm");
    Shape shape = is_gemm ? SHAPE(classes, layer->inputs) : SHAPE(layer->inputs, classes);
    if (layer->is_convolution) {
        shape = shape_from(layer->weight->literal->dims, layer->weight->literal->rank);
        shape.dims[0] = classes;
    }
    Value *scores = old->scores;
    Head head =
        head_new(surgery, module_of(surgery, layer), scores->type.dtype, shape, layer->inputs);
    Node *last = scores->producer;
    Builder builder = {surgery->graph, last, head.module};
    Value *y =
        layer->is_convolution ? convolve(&builder, layer, &head)
        : is_gemm
            ? with_int(BUILD(&builder, "Gemm", layer->x, head.weight, head.bias), "transB", 1)
            : BUILD(&builder, "Add", BUILD(&builder, "MatMul", layer->x, head.weight), head.bias);
    Node *product = head.weight->uses->node;
    product->name = layer->node->name;
    product->module = layer->node->module;
    node_set_output(y->producer, 0, scores);
    node_set_output(last, 0, y);
    resize_results(surgery, layer, scores);
    finish(surgery, &head, is_gemm || layer->is_convolution);
    ADD_NOTE(surgery->arena, surgery->training,
             "the last layer '%s' is replaced by a new one, with %" PRId64
             " outputs in place of %" PRId64,
             head.module, classes, layer->outputs);
}

// ---- Adding a layer

// The size of the last axis, or of the channels of images. The layers tell it if the file does not.
static int64_t feature_count(const Surgery *surgery, const Declaration *output) {
    enum { MOST_STEPS = 64 };
    int64_t declared = output->dims[output->rank > 3 ? 1 : output->rank - 1].size;
    const Node *node = output->value->producer;
    for (int i = 0; declared <= 0 && node && node->input_count && i < MOST_STEPS; i++) {
        Linear layer =
            node->input_count > 1 ? linear_at(surgery->catalog, &node->inputs[1]) : (Linear){0};
        if (layer.node)
            return layer.outputs;
        bool is_second = node->input_count > 1 && is_constant(surgery->layers, node_input(node, 0));
        node = node_input(node, is_second) ? node_input(node, is_second)->producer : NULL;
    }
    return declared;
}

static Value *mean_of_tokens(const Surgery *surgery, Builder *builder, Value *states) {
    const char *name = surgery->request->head.mask;
    if (!name) {
        Value *by_feature =
            with_ints(BUILD(builder, "Transpose", states), "perm", (Ints){(int64_t[]){0, 2, 1}, 3});
        return BUILD(builder, "Flatten", BUILD(builder, "GlobalAveragePool", by_feature));
    }
    Value *mask = build_cast(builder, graph_input_named(surgery->graph, name)->value, DTYPE_F32);
    Value *shares = with_int(BUILD(builder, "LpNormalization", mask), "p", 1);
    shares =
        build_cast(builder, build_reshape(builder, shares, SHAPE(0, 1, -1)), states->type.dtype);
    return BUILD(builder, "Flatten", BUILD(builder, "MatMul", shares, states));
}

static const char *pool(const Surgery *surgery, Builder *builder, int rank, Value **features) {
    Pooling pooling = surgery->request->head.pooling;
    if (rank > 3) {
        *features = BUILD(builder, "Flatten", BUILD(builder, "GlobalAveragePool", *features));
        return "the mean of each channel of ";
    }
    if (rank < 3 || pooling == POOL_NONE)
        return "";
    if (pooling == POOL_FIRST) {
        Value *zero = build_constant(builder, DTYPE_I64, (Shape){0}, &(int64_t){0});
        *features = with_int(BUILD(builder, "Gather", *features, zero), "axis", 1);
        return "the first token of ";
    }
    *features = mean_of_tokens(surgery, builder, *features);
    return "the mean over the tokens of ";
}

static void add_layer(const Surgery *surgery, Declaration *output, Value *features, int64_t inputs,
                      const char *module) {
    Model *model = surgery->graph->model;
    int64_t classes = surgery->request->head.classes;
    Pooling pooling = surgery->request->head.pooling;
    if (output->rank < 2 || inputs <= 0)
        fail("--new-head: the output '%s' comes from no linear layer, and is not declared as rows "
             "of features of a known size",
             output->value->name);
    if (pooling && output->rank != 3 && (pooling != POOL_MEAN || output->rank < 3))
        fail("--pool is for an output of [rows, tokens, features], but '%s' has %d axes",
             output->value->name, output->rank);
    Head head = head_new(surgery, module, features->type.dtype, SHAPE(inputs, classes), inputs);
    Builder builder = {surgery->graph, surgery->graph->last, head.module};
    const char *source = features->name, *read = pool(surgery, &builder, output->rank, &features);
    Value *logits =
        BUILD(&builder, "Add", BUILD(&builder, "MatMul", features, head.weight), head.bias);
    logits->name = fresh_name(model, "logits");
    int rank = *read ? 2 : output->rank;
    Dim *dims = arena_copy(model->arena, output->dims, (size_t)rank, sizeof *dims);
    dims[rank - 1] = (Dim){classes};
    node_set_input(surgery->graph->results, (size_t)(output - surgery->graph->outputs), logits);
    *output = (Declaration){logits, logits->type, rank, dims};
    finish(surgery, &head, false);
    ADD_NOTE(surgery->arena, surgery->training,
             "a new layer '%s' reads %s'%s', and its %" PRId64 " scores are the output '%s'",
             head.module, read, source, classes, logits->name);
}

// ---- Choosing between the two

static OutputLayer classifier_of(const Surgery *surgery, size_t output) {
    OutputLayer found =
        find_output_layer(surgery->catalog, surgery->layers, surgery->graph->outputs[output].value);
    const Linear *layer = &found.layer;
    if (!layer->node || found.has_activation || layer->node->graph != surgery->graph)
        return (OutputLayer){0};
    bool is_plain = layer->is_convolution
                        ? node_is(layer->node, "Conv") && attr_int(layer->node, "group", 1) == 1
                        : layer->x != NULL;
    return is_plain ? found : (OutputLayer){0};
}

void add_head(Arena *arena, Model *model, const TrainingRequest *request, Training *training) {
    Arena *scratch = scratch_arena();
    Graph *graph = model->graph;
    reserve_node_names(model);
    Surgery surgery = {
        arena, graph, request, training, catalog_new(scratch, model), find_layers(scratch, model)};
    OutputLayer old = classifier_of(&surgery, training->loss_source);
    bool may_choose = !request->loss_on && request->loss != LOSS_MODEL;
    for (size_t i = 0; may_choose && !old.scores && i < graph->results->input_count; i++) {
        old = classifier_of(&surgery, i);
        training->loss_source = old.scores ? i : training->loss_source;
    }
    Declaration *output = &graph->outputs[training->loss_source];
    bool pools = request->head.pooling == POOL_MEAN || request->head.pooling == POOL_FIRST;
    if (!old.scores && request->loss == LOSS_MODEL)
        fail("--new-head: no linear layer leads straight to the model's own loss");
    if (old.scores && (!pools || old.layer.is_convolution))
        replace_layer(&surgery, &old);
    else if (old.scores)
        add_layer(&surgery, output, old.layer.x, old.layer.inputs, module_of(&surgery, &old.layer));
    else
        add_layer(&surgery, output, output->value,
                  output->rank > 1 ? feature_count(&surgery, output) : 0, "classifier");
    arena_free(scratch);
}
