#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

#include "api/measure/specimen.h"
#include "api/session.h"

// JSON's numbers, unlike strtod's, are the same in every locale of the host.
static double parse_tolerance(Arena *arena, const char *text) {
    json_t *json = json_loads(arena_format(arena, "%s%s", *text == '.' ? "0" : "", text),
                              JSON_DECODE_ANY, NULL);
    double number = json_number_value(json);
    json_decref(json);
    if (number <= 0)
        fail_as(STATUS_USAGE, "'%s' is not a number above 0", text);
    return number;
}

// Reads NAME=2x3, and returns what follows it.
static const char *parse_shape(Arena *arena, MeasureOptions *options, const char *text) {
    const char *equals = strchr(text, '='), *next = equals;
    NamedShape named = {equals ? arena_string(arena, text, (size_t)(equals - text)) : ""};
    while (next && (next == equals || *next == 'x') && named.shape.rank < MAX_RANK) {
        char *end = NULL;
        errno = 0;
        int64_t size = strtoll(next + 1, &end, 10);
        shape_push(&named.shape, size);
        next = errno || end == next + 1 || size < 0 ? NULL : end;
    }
    if (!*named.name || !next || (*next && *next != ','))
        fail_as(STATUS_USAGE, "'%s' is like neither batch=4 nor image=1x3x224x224", text);
    PUSH(arena, options->shapes, named);
    return *next ? next + 1 : NULL;
}

bool measure_option_set(Arena *arena, MeasureOptions *options, const char *key, const char *value) {
    if (same(key, "calibrate"))
        options->calibrate = value;
    else if (same(key, "input"))
        options->input = value;
    else if (same(key, "tolerance"))
        options->tolerance = parse_tolerance(arena, value);
    else if (same(key, "shape"))
        while (value)
            value = parse_shape(arena, options, value);
    else
        return false;
    return true;
}

static void add_sample(ampc_options *options, const ampc_tensor *inputs, size_t count) {
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    NamedTensors sample = {0};
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i].name)
            fail_as(STATUS_USAGE, "input %zu has no name", i);
        const char *name = arena_format(arena, "%s", inputs[i].name);
        Subject subject;
        subject_open_text(&subject, arena_format(scratch, "input '%s'", name));
        Tensor tensor = tensor_from_caller(scratch, &inputs[i]);
        PUSH(arena, sample, (NamedTensor){name, *tensors_copy(arena, &tensor, 1)});
        subject_close(&subject);
    }
    PUSH(options->arena, options->measure.samples, sample);
    arena_move(arena, options->arena);
}

ampc_status ampc_options_add_sample(ampc_options *options, const ampc_tensor *inputs,
                                    size_t input_count, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(options);
    if (input_count > 0)
        REQUIRE(inputs);
    add_sample(options, inputs, input_count);
    return succeeded(&entry);
}
