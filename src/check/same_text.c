#include "check/same_text.h"

#include "base/json.h"
#include "generate/generation.h"
#include "passes/decoder.h"

enum { TOKENS = 32, SAMPLES_SEEN = 8, LONGEST_PROMPT = 256 };

static const Tensor *input_made_as(const Graph *graph, const Map *sample, Made made) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (made_as(&graph->inputs.items[i]) == made)
            return map_get(sample, graph->inputs.items[i].value->name);
    return NULL;
}

// The first row of the sample's ids, without its padding.
static IdList prompt_in(Arena *arena, const Graph *graph, NamedTensors sample) {
    Map given = tensors_by_name(arena, sample);
    const Tensor *ids = input_made_as(graph, &given, MADE_IDS);
    const Tensor *mask = input_made_as(graph, &given, MADE_MASK);
    int64_t count = ids && ids->shape.rank == 2 && tensor_count(ids) ? ids->shape.dims[1] : 0;
    int64_t past = mask && mask->shape.rank == 2 ? mask->shape.dims[1] - count : -1;
    IdList prompt = {0};
    for (int64_t i = 0; i < count && prompt.count < LONGEST_PROMPT; i++)
        if (past < 0 || tensor_real(mask, past + i) != 0)
            PUSH(arena, prompt, tensor_int(ids, i));
    return prompt;
}

typedef struct {
    IdList prompt;
    NamedTensors sample; // has any other inputs
} Start;

// The longest among the first samples. Made-up ids are all alike, so one of them serves.
static Start choose_start(Arena *arena, const EvalSet *set) {
    const Graph *graph = set->reference.source->graph;
    Start best = {0};
    for (size_t i = 0; i < MIN(set->count, SAMPLES_SEEN); i++) {
        NamedTensors sample = set->is_synthetic
                                  ? set->synthetic
                                  : sample_set_read(arena, set->samples, &set->signature, i);
        IdList prompt = prompt_in(arena, graph, sample);
        prompt.count = set->is_synthetic ? MIN(prompt.count, 1) : prompt.count;
        if (prompt.count > best.prompt.count)
            best = (Start){prompt, sample};
    }
    return best;
}

static void end_arena(void *arena) {
    arena_free(arena);
}

static void write_tokens(const StrictModel *model, const Start *start, const Ids *wanted,
                         int64_t *written, size_t *count) {
    Arena *scratch = scratch_arena();
    ampc_state *state = state_new(session_around(scratch, "the model", model->source->graph,
                                                 model->prepared, model->executor),
                                  &(GenerateOptions){0});
    Arena *holder = arena_new(scratch); // ends before the session
    state_adopt(holder, state);
    if (state->pairs.count == 0)
        return;
    ampc_generation *generation = generation_new(
        state, (Ids){start->prompt.items, start->prompt.count}, start->sample, &(ampc_options){0});
    arena_defer(holder, end_arena, generation->arena);
    while (*count < (wanted ? wanted->count : TOKENS)) {
        int64_t token = generation_next(generation);
        if (wanted && token != wanted->items[*count])
            return;
        written[(*count)++] = token;
    }
}

// Greedily, until a token is not the wanted one or the model can go no further.
static Ids text_of(Arena *arena, const StrictModel *model, const Start *start, const Ids *wanted) {
    int64_t *written = NEW_ARRAY(arena, int64_t, TOKENS);
    Ids *text = arena_copy(arena, &(Ids){written}, 1, sizeof *text);
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        Status status = trap.failure.status;
        if (status == STATUS_NO_MEMORY || status == STATUS_CANCELLED || status == STATUS_TIMEOUT ||
            status == STATUS_INTERNAL)
            fail_as(status, "%s", trap.failure.message);
        return *text;
    }
    write_tokens(model, start, wanted, written, &text->count);
    trap_disarm(&trap);
    return *text;
}

void put_same_text(json_t *report, const Comparison *comparison) {
    const EvalSet *set = comparison->set;
    const Graph *graph = set->reference.source->graph;
    Arena *scratch = scratch_arena();
    bool is_decoder = find_decoder(scratch, graph).pasts.count && find_logits(graph);
    Start start = is_decoder ? choose_start(scratch, set) : (Start){0};
    Ids original = start.prompt.count ? text_of(scratch, &set->reference, &start, NULL) : (Ids){0};
    if (original.count == 0) {
        put_json(report, "generation", json_null());
    } else {
        json_t *result = put_object(report, "generation");
        put_integer(result, "prompt_tokens", (int64_t)start.prompt.count);
        put_integer(result, "tokens", (int64_t)original.count);
        put_integer(result, "same_tokens",
                    (int64_t)text_of(scratch, &comparison->mixed, &start, &original).count);
    }
    arena_free(scratch);
}
