#include "api/api.h"
#include "base/json.h"
#include "generate/generation.h"

ampc_status ampc_state_new(ampc_session *session, const ampc_options *options, ampc_state **state,
                           ampc_error *error) {
    ENTER(NULL);
    REQUIRE(session);
    REQUIRE(state);
    ampc_state *made = state_new(session, &(options ? options : entry.options)->generate);
    if (made->pairs.count == 0) {
        state_release(made);
        fail("%s: there is no state to keep, as no input and output are named as "
             "'past_key_values.0.key' and 'present.0.key' are. Name the pairs with the option "
             "'state'",
             session->path);
    }
    *state = made;
    return succeeded(&entry);
}

void ampc_state_free(ampc_state *state) {
    state_release(state);
}

ampc_status ampc_state_run(ampc_state *state, const ampc_tensor *inputs, size_t input_count,
                           const ampc_options *options, ampc_tensors **outputs, ampc_error *error) {
    const ampc_options settings = settings_for_run(state ? state->session : NULL, options);
    ENTER(&settings);
    REQUIRE(state);
    REQUIRE_LIST(inputs, input_count);
    REQUIRE(outputs);
    Arena *arena = scratch_arena();
    RunRequest request = {inputs, input_count, .guards = settings.guard};
    NamedTensors results = state_run(arena, state, &request, NULL);
    state->ids.count = 0;
    *outputs = tensors_for_caller(arena, results);
    return succeeded(&entry);
}

size_t ampc_state_length(const ampc_state *state) {
    return state ? (size_t)state_length(state) : 0;
}

ampc_status ampc_state_truncate(ampc_state *state, size_t length, ampc_error *error) {
    ENTER(state ? &state->session->options : NULL);
    REQUIRE(state);
    state_truncate(state, (int64_t)MIN(length, INT64_MAX));
    return succeeded(&entry);
}

ampc_status ampc_state_read(const ampc_state *state, ampc_tensors **tensors, ampc_error *error) {
    ENTER(state ? &state->session->options : NULL);
    REQUIRE(state);
    REQUIRE(tensors);
    Arena *arena = scratch_arena();
    *tensors = tensors_for_caller(arena, state_values(arena, state));
    return succeeded(&entry);
}

// Those of the options' data or sample, of which there may be one.
static NamedTensors other_inputs(Arena *arena, const ampc_session *session,
                                 const MeasureOptions *options) {
    if (options->samples.count + (options->input != NULL) > 1)
        fail_as(STATUS_USAGE, "a generation takes one sample of other inputs");
    if (!options->input)
        return options->samples.count ? options->samples.items[0] : (NamedTensors){0};
    Arrays arrays = data_read(arena, arena, options->input, &session->signature.wanted);
    for (size_t i = 0; i < arrays.unread.count; i++) // to be told of as unused
        PUSH(arena, arrays.tensors, (NamedTensor){arrays.unread.items[i]});
    return arrays.tensors;
}

static ampc_generation *begin(ampc_session *session, ampc_state *state, Ids prompt,
                              const ampc_options *given) {
    Arena *scratch = scratch_arena();
    if (state && state->session != session)
        fail_as(STATUS_USAGE, "the state belongs to another session");
    if (state &&
        (given->generate.pairs.count || given->generate.cache_type || given->generate.max_length))
        fail_as(STATUS_USAGE, "state, cache and max-length are set when a state is made");
    if (!state) {
        state = state_new(session, &given->generate);
        state_adopt(scratch, state);
    }
    ampc_options settings = settings_for_run(session, given);
    settings.is_cancelled = NULL; // it ends with the options
    settings.generate = given->generate;
    return generation_new(
        state, prompt.count ? prompt : (Ids){given->generate.ids.items, given->generate.ids.count},
        other_inputs(scratch, session, &given->measure), &settings);
}

ampc_status ampc_generation_new(ampc_session *session, ampc_state *state, const int64_t *ids,
                                size_t id_count, const ampc_options *options,
                                ampc_generation **generation, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(session);
    REQUIRE_LIST(ids, id_count);
    REQUIRE(generation);
    *generation = begin(session, state, (Ids){ids, id_count}, options ? options : entry.options);
    return succeeded(&entry);
}

void ampc_generation_free(ampc_generation *generation) {
    if (generation)
        arena_free(generation->arena);
}

ampc_status ampc_generation_next(ampc_generation *generation, int64_t *id, ampc_error *error) {
    ENTER(generation ? &generation->options : NULL);
    REQUIRE(generation);
    REQUIRE(id);
    *id = generation_next(generation);
    return succeeded(&entry);
}

ampc_status ampc_generation_report(const ampc_generation *generation, char **text,
                                   ampc_error *error) {
    ENTER(NULL);
    REQUIRE(generation);
    REQUIRE(text);
    Arena *scratch = scratch_arena();
    *text = text_for_caller(json_lines(scratch, generation_report(scratch, generation)));
    return succeeded(&entry);
}
