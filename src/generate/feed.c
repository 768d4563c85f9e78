#include "generate/feed.h"

#include <inttypes.h>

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

// Several inputs could be the ids, as a table of integers is all that shows them.
static const Declaration *choose_ids(const Graph *graph, Made *made) {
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
        fail("it is no decoder of token ids: no input is integers of the shape [batch, tokens]");
    made[best] = MADE_IDS;
    return &graph->inputs.items[best];
}

static void require_free_length(const Declaration *input, int64_t allowed) {
    int64_t length = input->rank > 0 ? input->dims[input->rank - 1].size : -1;
    if (length >= 0 && length != allowed)
        fail_as(STATUS_UNSUPPORTED,
                "input '%s' has the fixed length %" PRId64
                ", but generating needs a model that was "
                "exported with a dynamic one",
                input->value->name, length);
}

// A long prompt goes in pieces, which bounds the memory and spares most of the masked scores. But a
// merged decoder's second branch may have been traced with one token, and so lack a causal mask.
static void choose_steps(Feeder *feeder, const Declaration *ids) {
    enum { PIECE = 256 };
    const ampc_state *state = feeder->state;
    require_free_length(ids, state->pairs.count ? 1 : -1);
    bool takes_one = ids->rank == 2 && ids->dims[1].size == 1;
    feeder->most_first = takes_one                                    ? 1
                         : state->cache_switch || !state->pairs.count ? INT64_MAX
                                                                      : PIECE;
    feeder->most_later = takes_one || state->cache_switch ? 1 : PIECE;
}

Feeder feeder_new(Arena *arena, const ampc_state *state, NamedTensors inputs) {
    const Graph *graph = state->session->prepared->graph;
    Feeder feeder = {state, NEW_ARRAY(arena, Made, graph->inputs.count)};
    const Pair **pairs = NEW_ARRAY(arena, const Pair *, graph->inputs.count);
    for (size_t i = 0; i < state->pairs.count; i++)
        pairs[state->pairs.items[i].input] = &state->pairs.items[i];
    for (size_t i = 0; i < graph->inputs.count; i++)
        feeder.made[i] = pairs[i] ? MADE_NOT : made_as(&graph->inputs.items[i]);
    choose_steps(&feeder, choose_ids(graph, feeder.made));
    Map given = tensors_by_name(arena, inputs);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        const Tensor *tensor = map_get(&given, input->value->name);
        if (feeder.made[i] == MADE_MASK)
            require_free_length(input, -1);
        if (feeder.made[i] || input == state->cache_switch ||
            (pairs[i] && (state->cache_switch || !pairs[i]->is_encoded)))
            continue;
        if (tensor)
            PUSH(arena, feeder.others,
                 (NamedTensor){input->value->name, *tensors_copy(arena, tensor, 1)});
        else if (!input->value->initializer && !type_is_optional(input->value->type))
            fail("input '%s' cannot be made from token ids. Give it with --input or, if one of the "
                 "outputs continues it, pair the two with --state",
                 input->value->name);
    }
    return feeder;
}

// first, first + step and so on, in the input's type.
static Tensor counted(Arena *arena, const Declaration *input, Shape shape, int64_t first,
                      int64_t step) {
    int64_t *numbers = NEW_ARRAY(arena, int64_t, shape_count(&shape));
    for (int64_t i = 0; i < shape_count(&shape); i++)
        numbers[i] = first + i * step;
    return tensor_retyped(arena, &(Tensor){TENSOR_DENSE, DTYPE_I64, shape, numbers},
                          input->value->type.dtype);
}

static Tensor made_tensor(Arena *arena, const Declaration *input, Made made, const int64_t *ids,
                          int64_t count, int64_t past) {
    int64_t total = past + count;
    Shape one = input->rank == 0 ? (Shape){0} : input->rank == 2 ? SHAPE(1, 1) : SHAPE(1);
    if (made == MADE_IDS)
        return tensor_retyped(arena,
                              &(Tensor){TENSOR_DENSE, DTYPE_I64, SHAPE(1, count), (void *)ids},
                              input->value->type.dtype);
    if (made == MADE_MASK)
        return counted(arena, input, SHAPE(1, total), 1, 0);
    if (made == MADE_POSITIONS)
        return counted(arena, input, input->rank == 1 ? SHAPE(count) : SHAPE(1, count), past, 1);
    return counted(arena, input, one, made == MADE_ONE ? 1 : total - (made == MADE_LAST_POSITION),
                   0);
}

NamedTensors feeder_inputs(Arena *arena, const Feeder *feeder, const int64_t *ids, int64_t count,
                           int64_t past) {
    const Graph *graph = feeder->state->session->prepared->graph;
    NamedTensors inputs = {0};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (feeder->made[i])
            PUSH(arena, inputs,
                 (NamedTensor){input->value->name,
                               made_tensor(arena, input, feeder->made[i], ids, count, past)});
    }
    for (size_t i = 0; i < feeder->others.count; i++)
        PUSH(arena, inputs, feeder->others.items[i]);
    return inputs;
}
