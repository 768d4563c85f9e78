#include "generate/feed.h"

#include <inttypes.h>

#include "data/unread.h"

static void require_free_length(const Declaration *input, int64_t allowed) {
    int64_t length = input->rank > 0 ? input->dims[input->rank - 1].size : -1;
    if (length >= 0 && length != allowed)
        fail_as(STATUS_UNSUPPORTED,
                "input '%s' has the fixed length %" PRId64
                ", but generating needs a model that was exported with a dynamic one",
                input->value->name, length);
}

// A decoder may have been traced with one token after its past, and so lack a causal mask there.
// That is the rule for a merged one, and likely for one that reads no mask of the whole length.
static bool takes_tokens_after_a_past(const Feeder *feeder) {
    const ampc_state *state = feeder->state;
    const Graph *graph = state->session->prepared->graph;
    bool reads_length = false;
    for (size_t i = 0; i < graph->inputs.count; i++)
        reads_length |= (feeder->made[i] == MADE_MASK || feeder->made[i] == MADE_TOTAL) &&
                        graph->inputs.items[i].value->uses;
    return reads_length && !state->cache_switch && !state_uncuttable(state);
}

static void choose_steps(Feeder *feeder, const Declaration *ids, int64_t chunk) {
    bool has_state = feeder->state->pairs.count;
    require_free_length(ids, has_state ? 1 : -1);
    if (ids->rank == 2 && ids->dims[1].size == 1)
        chunk = 1;
    feeder->most_first = chunk && has_state ? chunk : INT64_MAX;
    feeder->most_later = takes_tokens_after_a_past(feeder) ? feeder->most_first : 1;
}

// The list that takes the input if it is given; null if the feeder or the state must make it.
static NamedTensors *list_for(Feeder *feeder, const Declaration *input, Made made,
                              const Pair *pair) {
    if (made || input == feeder->state->cache_switch)
        return NULL;
    if (pair && pair->axis < 0)
        return &feeder->firsts;
    return !pair || (pair->is_encoded && !feeder->state->cache_switch) ? &feeder->others : NULL;
}

static void take_given(Arena *arena, Feeder *feeder, const Pair *const *pairs, NamedTensors inputs,
                       const ampc_options *options) {
    const Graph *graph = feeder->state->session->prepared->graph;
    Map given = tensors_by_name(arena, inputs), taken = {0};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        NamedTensors *list = list_for(feeder, &graph->inputs.items[i], feeder->made[i], pairs[i]);
        const Tensor *tensor = list ? map_get(&given, input->name) : NULL;
        if (tensor) {
            PUSH(arena, *list, (NamedTensor){input->name, *tensors_copy(arena, tensor, 1)});
            map_put(arena, &taken, input->name, list);
        } else if (list == &feeder->others && !input->initializer &&
                   !type_is_optional(input->type)) {
            fail("input '%s' cannot be made from token ids. Give it with --input or, if one of the "
                 "outputs continues it, pair the two with --state",
                 input->name);
        }
    }
    Names unused = {0};
    for (size_t i = 0; i < inputs.count; i++)
        if (!map_get(&taken, inputs.items[i].name))
            PUSH(arena, unused, inputs.items[i].name);
    if (unused.count)
        send_note(options, "%s: generating takes only what it cannot make from token ids",
                  unread_text(arena, &(Unread){unused}));
}

Feeder feeder_new(Arena *arena, const ampc_state *state, NamedTensors inputs,
                  const ampc_options *options) {
    const Graph *graph = state->session->prepared->graph;
    Feeder feeder = {state, NEW_ARRAY(arena, Made, graph->inputs.count)};
    const Pair **pairs = NEW_ARRAY(arena, const Pair *, graph->inputs.count);
    for (size_t i = 0; i < state->pairs.count; i++)
        pairs[state->pairs.items[i].input] = &state->pairs.items[i];
    for (size_t i = 0; i < graph->inputs.count; i++) {
        feeder.made[i] = pairs[i] ? MADE_NOT : made_as(&graph->inputs.items[i]);
        if (feeder.made[i] == MADE_MASK)
            require_free_length(&graph->inputs.items[i], -1);
    }
    const Declaration *ids = choose_ids(graph, feeder.made);
    if (!ids)
        fail("it is no decoder of token ids: no input is integers of the shape [batch, tokens]");
    choose_steps(&feeder, ids, options->generate.prefill_chunk);
    take_given(arena, &feeder, pairs, inputs, options);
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
    for (size_t i = 0; past == 0 && i < feeder->firsts.count; i++)
        PUSH(arena, inputs, feeder->firsts.items[i]);
    return inputs;
}
