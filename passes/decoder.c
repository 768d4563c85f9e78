#include "passes/decoder.h"

#include "ops/movement/kv_cache.h"

// Whether the words occur in the input's name, or in that of the size on this axis.
static bool axis_says(const Declaration *input, int axis, const char *words) {
    const char *symbol = input->dims[axis].symbol;
    return mentions(input->value->name, words) || (symbol && mentions(symbol, words));
}

static bool only_hands_on(const Node *node) {
    return node_is(node, "Identity") || node_is(node, "Cast") ||
           (node_is(node, "Concat") && node->input_count == 1);
}

// Converters put a cast or two around a cache.
enum { MOST_CASTS = 3 };

static bool is_returned(const Value *value, int casts) {
    for (const Use *use = value ? value->uses : NULL; use; use = use->next)
        if (use_is_graph_output(use) || (casts > 0 && only_hands_on(use->node) &&
                                         is_returned(node_output(use->node, 0), casts - 1)))
            return true;
    return false;
}

// The axis along which the graph appends to the value and returns it; negative if there is none.
static int64_t growing_axis(const Value *value, int rank, int casts) {
    int64_t axis = -1;
    for (const Use *use = value ? value->uses : NULL; use && axis < 0; use = use->next) {
        const Node *node = use->node;
        if (use_is_graph_output(use))
            continue;
        if ((node_is(node, "Concat") || node->def == &op_Append) && use_index(use) == 0 &&
            is_returned(node_output(node, 0), MOST_CASTS)) {
            axis = attr_int(node, "axis", 0);
            axis += axis < 0 ? rank : 0;
        } else if (node_is(node, "Attention") && use_index(use) >= 4 && use_index(use) <= 5) {
            axis = 2; // of past_key and past_value
        } else if (casts > 0 && only_hands_on(node)) {
            axis = growing_axis(node_output(node, 0), rank, casts - 1);
        }
    }
    return axis < rank ? axis : -1;
}

// The axis that counts a cache's tokens; negative if the input is no cache.
static int cache_axis(const Declaration *input) {
    if (input->rank < 3 || mentions(input->value->name, "mask"))
        return -1;
    int axis = (int)growing_axis(input->value, input->rank, MOST_CASTS);
    // At rank 3 it may as well be an image's tokens, to which a text's are appended.
    if (axis >= 0 && ((input->rank > 3 && input->dims[axis].size < 0) ||
                      mentions(input->value->name, "past cache")))
        return axis;
    for (axis = 0; axis < input->rank; axis++)
        if (input->dims[axis].symbol && mentions(input->dims[axis].symbol, "past"))
            return axis;
    bool is_after_batch = false;
    for (axis = 0; axis < input->rank; axis++) {
        bool is_free = input->dims[axis].size < 0;
        if (is_free && is_after_batch && axis_says(input, axis, "past cache"))
            return axis;
        is_after_batch |= is_free || input->dims[axis].size == 1;
    }
    return -1;
}

// Null if the input is neither a cache nor a mask. Sets the axis that counts its tokens.
static InputAxes *list_for(Decoder *decoder, const Declaration *input, int *axis) {
    int past = cache_axis(input), last = input->rank - 1;
    bool is_mask = past < 0 && axis_says(input, last, "mask total");
    *axis = past >= 0 ? past : is_mask ? last : 1;
    if (axis_says(input, *axis, "encoder cross"))
        return &decoder->encoded;
    if (mentions(input->value->name, "position") && input->rank == 2)
        return &decoder->tokens;
    return past >= 0 ? &decoder->pasts : is_mask ? &decoder->totals : NULL;
}

CacheAxis cache_axis_of(const Declaration *input) {
    int axis = cache_axis(input);
    return (CacheAxis){axis,
                       axis >= 0 && axis == growing_axis(input->value, input->rank, MOST_CASTS),
                       axis >= 0 && axis_says(input, axis, "encoder cross")};
}

const Declaration *find_cache_switch(const Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (input->type.dtype == DTYPE_BOOL && mentions(input->name, "use_cache use_past"))
            return &graph->inputs.items[i];
    }
    return NULL;
}

const Declaration *find_logits(const Graph *graph) {
    const Declaration *first = NULL;
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Value *output = graph->outputs[i].value;
        if (!dtype_in(output->type.dtype, FLOATS) || output->type.container != CONTAINER_TENSOR)
            continue;
        if (mentions(output->name, "logit"))
            return &graph->outputs[i];
        if (!first && !mentions(output->name, "present past cache hidden state embed"))
            first = &graph->outputs[i];
    }
    return first;
}

const Declaration *require_logits(const Graph *graph) {
    if (!find_logits(graph))
        fail("no output holds a decoder's logits; export it with its language-model head");
    return find_logits(graph);
}

Decoder find_decoder(Arena *arena, const Graph *graph) {
    Decoder decoder = {.cache_switch =
                           find_cache_switch(graph) ? find_cache_switch(graph)->value : NULL};
    PUSH(arena, decoder.tokens, (InputAxis){0}); // for the ids
    int best_fit = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        const char *name = input->value->name;
        if (input->rank < 2 || input->value->initializer)
            continue;
        InputAxis length = {i};
        InputAxes *list = list_for(&decoder, input, &length.axis);
        int fit = 1 + mentions(name, "ids token embed");
        if (list) {
            PUSH(arena, *list, length);
        } else if (fit > best_fit) {
            decoder.tokens.items[0] = length;
            best_fit = fit;
        }
        if (input->dims[0].size < 0 && length.axis > 0)
            PUSH(arena, decoder.batches, (InputAxis){i, 0});
    }
    if (!best_fit || !decoder.pasts.count)
        return (Decoder){0};
    const Declaration *cache = &graph->inputs.items[decoder.pasts.items[0].input];
    decoder.appends = growing_axis(cache->value, cache->rank, MOST_CASTS) >= 0;
    return decoder;
}

const Declaration *find_present(Arena *arena, const Map *outputs, const char *name) {
    static const char *const PASTS[] = {"past_key_values", "past_key_value", "past"};
    for (size_t i = 0; i < COUNT_OF(PASTS); i++) {
        const char *at = strstr(name, PASTS[i]);
        const Declaration *output =
            at ? map_get(outputs, arena_format(arena, "%.*spresent%s", (int)(at - name), name,
                                               at + strlen(PASTS[i])))
               : NULL;
        if (output)
            return output;
    }
    return NULL;
}

Made made_as(const Declaration *input) {
    const char *name = input->value->name;
    Type type = input->value->type;
    bool is_matrix = input->rank == 2 || input->rank < 0;
    if (type.container != CONTAINER_TENSOR || mentions(name, "encoder cross type"))
        return MADE_NOT;
    if (mentions(name, "mask"))
        return is_matrix ? MADE_MASK : MADE_NOT;
    if (type.dtype != DTYPE_I64 && type.dtype != DTYPE_I32)
        return MADE_NOT;
    if (mentions(name, "position"))
        return input->rank <= 2 ? MADE_POSITIONS : MADE_NOT;
    return mentions(name, "seqlens")          ? MADE_LAST_POSITION
           : mentions(name, "total_seq")      ? MADE_TOTAL
           : mentions(name, "logits_to_keep") ? MADE_ONE
           : is_matrix                        ? MADE_IDS
                                              : MADE_NOT;
}

const Declaration *choose_ids(const Graph *graph, Made *made) {
    size_t best = 0, fit = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const char *name = graph->inputs.items[i].value->name;
        size_t own =
            made[i] == MADE_IDS ? 1U + mentions(name, "ids token") + mentions(name, "input") : 0;
        best = own > fit ? i : best;
        fit = MAX(own, fit);
        made[i] = own ? MADE_NOT : made[i];
    }
    if (!fit)
        return NULL;
    made[best] = MADE_IDS;
    return &graph->inputs.items[best];
}
