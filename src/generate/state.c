#include "generate/state.h"

#include <inttypes.h>

#include "base/budget.h"
#include "ops/evaluate.h"
#include "passes/decoder.h"

static void release_session(void *session) {
    session_release(session);
}

static void reset(ampc_state *state) {
    arena_free(state->memory);
    *state = (ampc_state){state->arena,  atomic_load(&state->holders), state->session,
                          state->pairs,  state->cache_switch,          state->cache_type,
                          state->longest};
}

ampc_state *state_new(ampc_session *session, const GenerateOptions *options) {
    Arena *arena = scratch_arena();
    atomic_fetch_add(&session->holders, 1);
    arena_defer(arena, release_session, session);
    Subject subject;
    subject_open_text(&subject, session->path);
    ampc_state *state = NEW(arena, ampc_state);
    *state = (ampc_state){arena,
                          1,
                          session,
                          find_pairs(arena, session, options),
                          find_cache_switch(session->prepared->graph),
                          options->cache_type,
                          options->max_length};
    subject_close(&subject);
    arena_move(arena, NULL);
    return state;
}

void state_release(ampc_state *state) {
    if (state && atomic_fetch_sub(&state->holders, 1) == 1)
        arena_free(state->arena);
}

static void release_state(void *state) {
    state_release(state);
}

void state_adopt(Arena *arena, ampc_state *state) {
    arena_defer(arena, release_state, state);
}

static const Value *input_of(const ampc_state *state, const Pair *pair) {
    return state->session->prepared->graph->inputs.items[pair->input].value;
}

static void require_whole(const ampc_state *state) {
    if (state->is_torn)
        fail_as(STATUS_USAGE, "a failure has left the state half updated, so it must be reset");
}

// ---- Running

// Null if the caller leaves it to the state.
static const ampc_tensor *given_as(const RunRequest *request, const char *name) {
    for (size_t i = 0; i < request->input_count; i++)
        if (request->inputs[i].name && same(request->inputs[i].name, name))
            return &request->inputs[i];
    return NULL;
}

static Kept first_value(ampc_state *state, const Pair *pair, const RunRequest *request) {
    const Value *input = input_of(state, pair);
    DType dtype = input->type.dtype;
    Kept kept = {{TENSOR_DENSE, dtype}};
    if (pair->in_place) {
        DType stored = state->cache_type ? state->cache_type : pair->in_place;
        kept.cache = kv_cache_new(state->memory, pair->axis, dtype == DTYPE_F32 ? stored : dtype,
                                  dtype, pair->counts_tokens ? state->longest : 0);
    }
    if (given_as(request, input->name))
        return kept;
    Subject subject;
    subject_open_named(&subject, "input", input->name);
    if (pair->is_encoded && !state->cache_switch)
        fail("it is made from an encoder's result, so give its first value as an input");
    if (input->initializer) {
        kept.value = tensor_for_literal(input->initializer);
        kept.value.data = (void *)literal_elements(state->memory, input->initializer);
    } else {
        kept.value.shape = first_shape(state->session, pair, request);
        tensor_allocate(state->heap, &kept.value);
        memset(kept.value.data, 0, tensor_size(&kept.value));
    }
    subject_close(&subject);
    if (kept.cache) {
        kv_cache_assign(kept.cache, &kept.value);
        tensor_release(&kept.value);
        kept.value = kv_cache_tensor(kept.cache);
    }
    return kept;
}

static Kept *first_values(ampc_state *state, const RunRequest *request) {
    reset(state);
    bool was_exempt = budget_exempt(true);
    state->memory = arena_new(state->arena);
    state->heap = heap_new(state->memory);
    Kept *kept = NEW_ARRAY(state->memory, Kept, state->pairs.count);
    for (size_t i = 0; i < state->pairs.count; i++)
        kept[i] = first_value(state, &state->pairs.items[i], request);
    budget_exempt(was_exempt);
    return kept;
}

// A cache may have grown since, and an empty one has learnt its other sizes.
static Tensor copy_of(Arena *arena, const Pair *pair, const Kept *kept) {
    View view = view_of(&kept->value);
    if (kept->cache)
        view = view_slice(kept->cache->entries, pair->axis, 0, view.shape.dims[pair->axis]);
    View copy = view_new(arena, kept->value.dtype, view.shape);
    view_copy(&copy, &view);
    return (Tensor){TENSOR_DENSE, copy.dtype, copy.shape, copy.data};
}

static void require_room(const ampc_state *state, const Pair *pair, const Tensor *result) {
    if (pair->axis >= result->shape.rank)
        fail("the cache for input '%s' comes back with the shape %s", input_of(state, pair)->name,
             shape_text(&result->shape).chars);
    if (pair->counts_tokens)
        require_within_limit(result->shape.dims[pair->axis], state->longest);
}

static void keep(ampc_state *state, Kept *kept, const Tensor *result) {
    if (kept->cache) {
        if (result->strided)
            kv_cache_resize(kept->cache, &result->shape);
        else
            kv_cache_assign(kept->cache, result);
        kept->value = kv_cache_tensor(kept->cache);
        return;
    }
    Arena *scratch = scratch_arena();
    Tensor typed = tensor_retyped(scratch, result, kept->value.dtype);
    tensor_release(&kept->value);
    kept->value = tensor_take(state->heap, &typed);
    arena_free(scratch);
}

static Tensor switch_tensor(Arena *arena, const Declaration *input, bool is_on) {
    Tensor tensor = {TENSOR_DENSE, DTYPE_BOOL, input->rank == 0 ? (Shape){0} : SHAPE(1)};
    tensor.data = arena_copy(arena, &is_on, 1, sizeof is_on);
    return tensor;
}

// By input of the graph.
static const Tensor **held_inputs(Arena *arena, const ampc_state *state, const Kept *kept,
                                  const RunRequest *request) {
    const Tensor **held = NEW_ARRAY(arena, const Tensor *, state->session->input_count);
    bool has_past = state->kept;
    for (size_t i = 0; i < state->pairs.count; i++) {
        const Pair *pair = &state->pairs.items[i];
        Tensor *lent = arena_copy(arena, &kept[i].value, 1, sizeof *lent);
        lent->buffer = NULL; // so that an output which is a view of it gets a copy
        held[pair->input] = lent;
        has_past = has_past || given_as(request, input_of(state, pair)->name);
        if (kept[i].value.strided)
            kv_cache_resize(kept[i].cache, &kept[i].value.shape);
    }
    if (state->cache_switch) {
        Tensor tensor = switch_tensor(arena, state->cache_switch, has_past);
        held[state->cache_switch - state->session->prepared->graph->inputs.items] =
            arena_copy(arena, &tensor, 1, sizeof tensor);
    }
    return held;
}

NamedTensors state_run(Arena *arena, ampc_state *state, const RunRequest *request,
                       NamedTensors *fed) {
    require_whole(state);
    Subject subject;
    subject_open_text(&subject, state->session->path);
    Kept *kept = state->kept ? state->kept : first_values(state, request);
    subject_close(&subject);
    RunRequest whole = *request;
    whole.held = held_inputs(arena, state, kept, request);
    NamedTensors results = session_run(arena, state->session, &whole), others = {0};

    const Pair *pairs = state->pairs.items;
    for (size_t i = 0; i < state->pairs.count; i++) {
        const char *name = input_of(state, &pairs[i])->name;
        require_room(state, &pairs[i], &results.items[pairs[i].output].tensor);
        if (fed && !given_as(request, name))
            PUSH(arena, *fed, (NamedTensor){name, copy_of(arena, &pairs[i], &kept[i])});
    }
    if (fed && state->cache_switch)
        PUSH(arena, *fed,
             (NamedTensor){state->cache_switch->value->name,
                           switch_tensor(arena, state->cache_switch, state->kept)});
    state->is_torn = true;
    bool was_exempt = budget_exempt(true);
    for (size_t i = 0; i < state->pairs.count; i++) {
        Tensor result = results.items[pairs[i].output].tensor;
        const ampc_tensor *given = given_as(request, input_of(state, &pairs[i])->name);
        // A merged decoder returns what it made of an encoder's result only in its first call.
        if (!pairs[i].is_encoded || tensor_count(&result) > 0)
            keep(state, &kept[i], &result);
        else if (given)
            keep(state, &kept[i], (Tensor[]){tensor_from_caller(arena, given)});
        results.items[pairs[i].output].name = NULL;
    }
    budget_exempt(was_exempt);
    state->kept = kept;
    state->is_torn = false;
    for (size_t i = 0; i < results.count; i++)
        if (results.items[i].name)
            PUSH(arena, others, results.items[i]);
    return others;
}

// ---- Between runs

void state_add_ids(ampc_state *state, Ids ids, uint64_t context) {
    state->is_torn = true;
    bool was_exempt = budget_exempt(true);
    for (size_t i = 0; i < ids.count; i++)
        PUSH(state->memory, state->ids, ids.items[i]);
    budget_exempt(was_exempt);
    state->context = context;
    state->is_torn = false;
}

int64_t state_length(const ampc_state *state) {
    int64_t length = 0;
    for (size_t i = 0; state->kept && i < state->pairs.count; i++) {
        const Pair *pair = &state->pairs.items[i];
        if (pair->counts_tokens)
            length = MAX(length, state->kept[i].value.shape.dims[pair->axis]);
    }
    return length;
}

const Pair *state_uncuttable(const ampc_state *state) {
    for (size_t i = 0; i < state->pairs.count; i++)
        if (!state->pairs.items[i].appends && !state->pairs.items[i].is_encoded)
            return &state->pairs.items[i];
    return NULL;
}

// All caches lose as many tokens.
static void cut(ampc_state *state, const Pair *pair, Kept *kept, int64_t count) {
    int64_t *length = &kept->value.shape.dims[pair->axis];
    if (kept->cache) {
        *length = MAX(*length - count, 0);
        return;
    }
    Tensor shorter = {TENSOR_DENSE, kept->value.dtype, kept->value.shape};
    shorter.shape.dims[pair->axis] = MAX(*length - count, 0);
    tensor_allocate(state->heap, &shorter);
    View to = view_of(&shorter), from = view_of(&kept->value);
    view_copy(&to, &from);
    tensor_release(&kept->value);
    kept->value = shorter;
}

void state_truncate(ampc_state *state, int64_t length) {
    if (length == 0) {
        reset(state);
        return;
    }
    require_whole(state);
    if (state_uncuttable(state))
        fail_as(
            STATUS_USAGE,
            "the state can be reset but not cut back, as the model does more to input '%s' than "
            "append to it",
            input_of(state, state_uncuttable(state))->name);
    int64_t count = state_length(state) - length;
    if (count < 0)
        fail_as(STATUS_USAGE,
                "the state holds %" PRId64 " tokens, so it cannot be cut back to %" PRId64,
                state_length(state), length);
    state->is_torn = true;
    bool was_exempt = budget_exempt(true);
    for (size_t i = 0; i < state->pairs.count; i++)
        if (!state->pairs.items[i].is_encoded)
            cut(state, &state->pairs.items[i], &state->kept[i], count);
    budget_exempt(was_exempt);
    state->ids.count -= MIN(state->ids.count, (size_t)count);
    state->is_torn = false;
}

NamedTensors state_values(Arena *arena, const ampc_state *state) {
    require_whole(state);
    NamedTensors values = {0};
    for (size_t i = 0; state->kept && i < state->pairs.count; i++) {
        const Pair *pair = &state->pairs.items[i];
        PUSH(arena, values,
             (NamedTensor){input_of(state, pair)->name, copy_of(arena, pair, &state->kept[i])});
    }
    return values;
}

size_t state_size(const ampc_state *state) {
    size_t size = 0;
    for (size_t i = 0; state->kept && i < state->pairs.count; i++) {
        const Kept *kept = &state->kept[i];
        size += (size_t)tensor_count(&kept->value) *
                dtype_size(kept->cache ? kept->cache->entries.dtype : kept->value.dtype);
    }
    return size;
}
