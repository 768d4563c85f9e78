#include "generate/generation.h"

#include <inttypes.h>

#include "base/budget.h"
#include "base/json.h"
#include "generate/sample.h"
#include "passes/decoder.h"

static void check_prompt(const ampc_state *state, Ids prompt) {
    if (prompt.count == 0)
        fail_as(STATUS_USAGE, "the prompt needs at least one token");
    for (size_t i = 0; i < prompt.count; i++)
        if (prompt.items[i] < 0 || prompt.items[i] > INT32_MAX)
            fail_as(STATUS_USAGE, "the prompt holds %" PRId64 ", which is no token's id",
                    prompt.items[i]);
    if (state->longest && (int64_t)prompt.count > state->longest)
        fail_as(STATUS_USAGE, "the prompt has %zu tokens, past the max-length of %" PRId64,
                prompt.count, state->longest);
}

ampc_generation *generation_new(ampc_state *state, Ids prompt, NamedTensors inputs,
                                const ampc_options *options) {
    enum { USUAL_TOKENS = 128 };
    static atomic_uint_fast64_t contexts;
    check_prompt(state, prompt);
    Arena *arena = scratch_arena();
    atomic_fetch_add(&state->holders, 1);
    state_adopt(arena, state);
    Subject subject;
    subject_open_text(&subject, state->session->path);
    ampc_generation *generation = NEW(arena, ampc_generation);
    *generation = (ampc_generation){arena,
                                    *options,
                                    state,
                                    feeder_new(arena, state, inputs, options),
                                    require_logits(state->session->declared)->value->name,
                                    .prompt_count = prompt.count};
    subject_close(&subject);
    bool has_inputs = generation->feeder.others.count || generation->feeder.firsts.count;
    generation->context = has_inputs ? atomic_fetch_add(&contexts, 1) + 1 : 0;
    for (size_t i = 0; i < prompt.count; i++)
        PUSH(arena, generation->ids, prompt.items[i]);
    GenerateOptions *own = &generation->options.generate;
    own->stops.items = arena_copy(arena, own->stops.items, own->stops.count, sizeof(int64_t));
    own->record = own->record ? arena_format(arena, "%s", own->record) : NULL;
    own->max_tokens = own->max_tokens ? own->max_tokens : USUAL_TOKENS;
    if (!state->pairs.count)
        send_note(options,
                  "the model has no key/value cache, so each token reads the whole text again");
    arena_move(arena, NULL);
    return generation;
}

// ---- Calling the model

// Each sample holds the whole cache, so all of them would grow with the square of the length.
static bool is_recorded(const ampc_generation *generation) {
    enum { FIRST_CALLS = 32 };
    int64_t number = generation->calls + 1;
    return generation->options.generate.record &&
           (number <= FIRST_CALLS || !(number & (number - 1)));
}

// Feeds the ids after those that the state has, up to `end`, and returns the logits.
static Tensor feed(Arena *arena, ampc_generation *generation, size_t end) {
    ampc_state *state = generation->state;
    size_t past = state->ids.count;
    NamedTensors inputs = feeder_inputs(arena, &generation->feeder, generation->ids.items + past,
                                        (int64_t)(end - past), (int64_t)past);
    RunRequest request = {tensors_described(arena, inputs), inputs.count,
                          .guards = generation->options.guard};
    NamedTensors outputs =
        state_run(arena, state, &request, is_recorded(generation) ? &inputs : NULL);
    state_add_ids(state, (Ids){generation->ids.items + past, end - past}, generation->context);
    if (is_recorded(generation)) {
        data_add_sample(generation->options.generate.record, inputs, &generation->last_number);
        generation->recorded++;
    }
    generation->calls++;
    for (size_t i = 0; i < outputs.count; i++)
        if (same(outputs.items[i].name, generation->logits))
            return outputs.items[i].tensor;
    fail("output '%s' is a part of the state, so it cannot be the logits", generation->logits);
}

// Cuts the state back to the ids that it shares with the generation. The last is always fed.
static void rewind_state(const ampc_generation *generation) {
    ampc_state *state = generation->state;
    size_t most = MIN(state->ids.count, generation->ids.count - 1), shared = 0;
    while (shared < most && state->ids.items[shared] == generation->ids.items[shared])
        shared++;
    int64_t excess = (int64_t)(state->ids.count - shared);
    if (shared == 0 || !state->pairs.count || state->is_torn ||
        state->context != generation->context || (excess && state_uncuttable(state)))
        state_truncate(state, 0);
    else if (excess)
        state_truncate(state, state_length(state) - excess);
}

static int64_t token_from(Arena *arena, const ampc_generation *generation, const Tensor *logits) {
    Subject model, subject;
    subject_open_text(&model, generation->state->session->path);
    subject_open_named(&subject, "output", generation->logits);
    if (logits->kind != TENSOR_DENSE || logits->shape.rank == 0 || tensor_count(logits) == 0)
        fail("it holds no logits");
    int64_t count = logits->shape.dims[logits->shape.rank - 1];
    float *last = arena_buffer(arena, (size_t)count, sizeof *last);
    convert_elements(DTYPE_F32, last, logits->dtype,
                     element_at(logits, tensor_count(logits) - count), count);
    int64_t token = choose_token(&generation->options.generate.sampling, last, count,
                                 (int64_t)generation->ids.count);
    subject_close(&model);
    return token;
}

static const char *reason_to_end(const ampc_generation *generation, int64_t token) {
    const GenerateOptions *options = &generation->options.generate;
    for (size_t i = 0; i < options->stops.count; i++)
        if (options->stops.items[i] == token)
            return "stop";
    if ((int64_t)(generation->ids.count - generation->prompt_count) == options->max_tokens)
        return "max-tokens";
    int64_t longest = generation->state->longest;
    return longest && (int64_t)generation->ids.count > longest ? "max-length" : NULL;
}

int64_t generation_next(ampc_generation *generation) {
    if (generation->end)
        return -1;
    const ampc_state *state = generation->state;
    size_t count = generation->ids.count;
    Effort *effort = count == generation->prompt_count ? &generation->prompt : &generation->rest;
    double start = clock_seconds();
    rewind_state(generation);
    size_t reused = state->ids.count;
    Arena *scratch = scratch_arena();
    Tensor logits = {0};
    while (state->ids.count < count) {
        arena_reset(scratch);
        int64_t most =
            state->ids.count ? generation->feeder.most_later : generation->feeder.most_first;
        logits = feed(scratch, generation,
                      state->ids.count + (size_t)MIN((int64_t)(count - state->ids.count), most));
    }
    int64_t token = token_from(scratch, generation, &logits);
    arena_free(scratch);
    bool was_exempt = budget_exempt(true);
    PUSH(generation->arena, generation->ids, token);
    budget_exempt(was_exempt);
    generation->end = reason_to_end(generation, token);
    effort->tokens += effort == &generation->prompt ? (int64_t)(count - reused) : 1;
    effort->seconds += clock_seconds() - start;
    return token;
}

json_t *generation_report(Arena *arena, const ampc_generation *generation) {
    json_t *report = json_own(arena, json_object()), *ids = put_array(report, "ids");
    for (size_t i = generation->prompt_count; i < generation->ids.count; i++)
        put_integer(ids, NULL, generation->ids.items[i]);
    put_json(report, "end", generation->end ? json_string(generation->end) : json_null());
    put_integer(report, "prompt_tokens", generation->prompt.tokens);
    put_real(report, "prompt_tokens_per_second",
             (double)generation->prompt.tokens / generation->prompt.seconds);
    put_real(report, "tokens_per_second",
             (double)generation->rest.tokens / generation->rest.seconds);
    put_integer(report, "state_bytes", (int64_t)state_size(generation->state));
    put_integer(report, "calls", generation->calls);
    put_integer(report, "recorded", generation->recorded);
    return report;
}
