#include "generate/pairs.h"

#include "passes/caches.h"
#include "passes/decoder.h"

static void apply_rule(Arena *arena, const ampc_session *session, StateRule rule,
                       const Declaration **outputs) {
    bool fits_any = false;
    for (size_t i = 0; i < session->input_count; i++) {
        const char *name = name_rewritten(arena, session->inputs[i].name, rule.input, rule.output);
        if (name && !(outputs[i] = map_get(&session->signature.outputs, name)))
            fail("--state pairs input '%s' with '%s', which is not one of the model's outputs",
                 session->inputs[i].name, name);
        fits_any |= name != NULL;
    }
    if (!fits_any)
        fail("--state names '%s', which is not one of the model's inputs", rule.input);
}

static Pair pair_new(const ampc_session *session, size_t input, size_t output) {
    const Graph *graph = session->prepared->graph;
    const Declaration *past = &graph->inputs.items[input];
    Type from = graph->outputs[output].value->type, to = past->value->type;
    if (from.container != CONTAINER_TENSOR || to.container != CONTAINER_TENSOR ||
        (from.dtype != to.dtype && !(dtype_in(from.dtype, FLOATS) && dtype_in(to.dtype, FLOATS))))
        fail("output '%s' cannot be fed to input '%s': they must be tensors of one type",
             session->outputs[output].name, past->value->name);
    CacheAxis found = cache_axis_of(past);
    Pair pair = {input, output, found.axis, found.appends, found.is_encoded};
    CacheRoute route = cache_route(past->value);
    if (route.output && use_index(route.output) == output && route.axis < past->rank &&
        route.axis >= -past->rank)
        pair =
            (Pair){input, output, axis_of(route.axis, past->rank), true, .in_place = route.dtype};
    pair.counts_tokens = pair.axis >= 0 && !pair.is_encoded && past->dims[pair.axis].size < 0;
    pair.appends &= pair.counts_tokens;
    return pair;
}

Pairs find_pairs(Arena *arena, const ampc_session *session, const GenerateOptions *options) {
    Arena *scratch = scratch_arena();
    const Declaration **outputs = NEW_ARRAY(scratch, const Declaration *, session->input_count);
    for (size_t i = 0; i < session->input_count; i++)
        outputs[i] = find_present(scratch, &session->signature.outputs, session->inputs[i].name);
    for (size_t i = 0; i < options->pairs.count; i++)
        apply_rule(scratch, session, options->pairs.items[i], outputs);
    Pairs pairs = {0};
    bool *is_taken = NEW_ARRAY(scratch, bool, session->output_count);
    for (size_t i = 0; i < session->input_count; i++) {
        if (!outputs[i])
            continue;
        size_t output = (size_t)(outputs[i] - session->declared->outputs);
        if (is_taken[output])
            fail("output '%s' is paired with two inputs", session->outputs[output].name);
        is_taken[output] = true;
        PUSH(arena, pairs, pair_new(session, i, output));
    }
    arena_free(scratch);
    return pairs;
}

// The size that has this name in one of the given inputs; negative if there is none.
static int64_t size_named(const ampc_session *session, const char *symbol,
                          const RunRequest *request) {
    for (size_t i = 0; symbol && i < request->input_count; i++) {
        const ampc_tensor *given = &request->inputs[i];
        const Declaration *input =
            given->name ? map_get(&session->signature.wanted.names, given->name) : NULL;
        for (int axis = 0;
             input && given->dims && input->rank == (int)given->rank && axis < input->rank; axis++)
            if (input->dims[axis].symbol && same(input->dims[axis].symbol, symbol))
                return given->dims[axis];
    }
    return -1;
}

// That of the given inputs' first axes, if all agree.
static int64_t leading_size(const RunRequest *request) {
    int64_t size = -1;
    for (const ampc_tensor *given = request->inputs; given < request->inputs + request->input_count;
         given++) {
        if (given->rank < 2 || !given->dims)
            continue;
        if (size >= 0 && size != given->dims[0])
            return -1;
        size = given->dims[0];
    }
    return size;
}

Shape first_shape(const ampc_session *session, const Pair *pair, const RunRequest *request) {
    const Declaration *input = &session->prepared->graph->inputs.items[pair->input];
    const Declaration *output = &session->declared->outputs[pair->output];
    if (input->rank < 0)
        fail("it declares no shape, so give its first value as an input");
    Shape shape = {0};
    bool has_batch = false;
    for (int axis = 0; axis < input->rank; axis++) {
        Dim dim = input->dims[axis];
        bool is_batch = dim.size < 0 && axis != pair->axis && !has_batch;
        int64_t size = dim.size >= 0        ? dim.size
                       : axis == pair->axis ? 0
                                            : size_named(session, dim.symbol, request);
        if (size < 0 && output->rank == input->rank)
            size = output->dims[axis].size;
        if (size < 0 && is_batch)
            size = leading_size(request);
        // Append gives an empty cache the sizes of its first entries.
        if (size < 0 && !pair->appends)
            fail("the size of its axis %d is unknown, so give its first value as an input", axis);
        has_batch |= is_batch;
        shape_push(&shape, size < 0 ? 1 : size);
    }
    return shape;
}
