// Inputs from files or made up, and outputs to files.
#include "api/session.h"

struct ampc_samples {
    Arena *arena;
    Samples samples;
};

ampc_status ampc_samples_open(const char *path, const ampc_session *session, ampc_samples **samples,
                              ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(path);
    REQUIRE(session);
    REQUIRE(samples);
    Arena *arena = scratch_arena();
    ampc_samples *opened = NEW(arena, ampc_samples);
    *opened = (ampc_samples){
        arena, data_samples(arena, arena_format(arena, "%s", path), session->declared)};
    arena_move(arena, NULL);
    *samples = opened;
    return succeeded(&entry);
}

void ampc_samples_free(ampc_samples *samples) {
    if (samples)
        arena_free(samples->arena);
}

size_t ampc_samples_count(const ampc_samples *samples) {
    return samples ? samples->samples.count : 0;
}

const char *ampc_samples_member(const ampc_samples *samples, size_t i) {
    const Sample *sample = i < ampc_samples_count(samples) ? &samples->samples.items[i] : NULL;
    return sample && sample->name ? sample->path : NULL;
}

ampc_status ampc_samples_read(const ampc_samples *samples, size_t i, const ampc_session *session,
                              ampc_tensors **inputs, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, session_options(session))))
        return failed(&entry, error);
    REQUIRE(samples);
    REQUIRE(session);
    REQUIRE(inputs);
    if (i >= samples->samples.count)
        fail_as(STATUS_USAGE, "there is no sample %zu among %zu", i, samples->samples.count);
    Arena *arena = scratch_arena();
    const char *path = arena_format(arena, "%s", samples->samples.items[i].path);
    *inputs = tensors_for_caller(arena, data_read(arena, path, session->declared));
    return succeeded(&entry);
}

ampc_status ampc_session_save_outputs(const ampc_session *session, const ampc_tensors *outputs,
                                      const char *path, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, session_options(session))))
        return failed(&entry, error);
    REQUIRE(session);
    REQUIRE(outputs);
    REQUIRE(path);
    size_t count = session->declared->results->input_count;
    Tensor *tensors = NEW_ARRAY(scratch_arena(), Tensor, count);
    for (size_t i = 0; i < count; i++) {
        if (outputs->tensors.count != count ||
            !same(outputs->items[i].name, session->outputs[i].name))
            fail_as(STATUS_USAGE, "the tensors are not the outputs of this session");
        tensors[i] = outputs->tensors.items[i].tensor;
    }
    data_write(path, session->declared, tensors);
    return succeeded(&entry);
}

// A free size is 1 where it first leads a shape, as a batch does, and this anywhere else.
enum { FREE_SIZE = 64 };

static Shape made_up_shape(Arena *arena, const ampc_port *port, Map *symbols) {
    if (port->rank < 0 || port->is_sequence)
        fail("input '%s' declares no tensor shape, so it cannot be made up", port->name);
    Shape shape = {0};
    for (int axis = 0; axis < port->rank; axis++) {
        const char *symbol = port->symbols[axis];
        const int64_t *bound = symbol && !same(symbol, "?") ? map_get(symbols, symbol) : NULL;
        int64_t size = port->dims[axis] >= 0 ? port->dims[axis] : axis ? FREE_SIZE : 1;
        shape_push(&shape, bound ? *bound : size);
        if (symbol && !bound)
            map_put(arena, symbols, symbol, arena_copy(arena, &size, 1, sizeof size));
    }
    return shape;
}

// Floats are uniform in [0, 1). All else is 1, which suits masks, indices and divisors alike.
static Tensor made_up_tensor(Arena *arena, DType dtype, Shape shape, uint64_t *state) {
    int64_t count = dims_count(shape.dims, (size_t)shape.rank);
    Arena *scratch = scratch_arena();
    float *values = arena_buffer(scratch, (size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        *state = *state * 6364136223846793005u + 1442695040888963407u;
        values[i] = dtype_in(dtype, FLOATS) ? (float)(*state >> 40) * 0x1p-24f : 1;
    }
    Tensor tensor = {TENSOR_DENSE, dtype, shape};
    tensor.data = arena_buffer(arena, tensor_size(&tensor), 1);
    convert_elements(dtype, tensor.data, DTYPE_F32, values, count);
    arena_free(scratch);
    return tensor;
}

static ampc_tensors *make_inputs(const ampc_session *session) {
    Arena *arena = scratch_arena();
    NamedTensors inputs = {0};
    Map symbols = {0};
    Text shapes = text_new(arena);
    uint64_t state = 0;
    for (size_t i = 0; ampc_session_input(session, i); i++) {
        const ampc_port *port = &session->inputs[i];
        if (port->may_omit)
            continue;
        Shape shape = made_up_shape(arena, port, &symbols);
        Tensor tensor = made_up_tensor(arena, (DType)port->dtype, shape, &state);
        text_add(&shapes, "%s%s %s", inputs.count ? ", " : "", port->name,
                 shape_text(&shape).chars);
        PUSH(arena, inputs, (NamedTensor){port->name, tensor});
    }
    if (inputs.count > 0)
        send_note(&session->options, "the inputs are synthetic: %s", shapes.chars);
    return tensors_for_caller(arena, inputs);
}

ampc_status ampc_session_make_inputs(const ampc_session *session, ampc_tensors **inputs,
                                     ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, session_options(session))))
        return failed(&entry, error);
    REQUIRE(session);
    REQUIRE(inputs);
    Subject subject;
    subject_open_text(&subject, session->path);
    *inputs = make_inputs(session);
    return succeeded(&entry);
}
