// Inputs that are made up.
#include "compile/inputs.h"
#include "compile/sizes.h"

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

const char *shapes_text(Arena *arena, NamedTensors inputs) {
    enum { LONGEST_RUN = 4 };
    Text text = text_new(arena);
    for (size_t i = 0, run = 0; i < inputs.count; i += run) {
        const Shape *shape = &inputs.items[i].tensor.shape;
        for (run = 1; i + run < inputs.count; run++)
            if (!shape_equal(&inputs.items[i + run].tensor.shape, shape))
                break;
        text_add(&text, "%s%s %s", i ? ", " : "", inputs.items[i].name, shape_text(shape).chars);
        if (run > LONGEST_RUN)
            text_add(&text, " and %zu more of that shape", run - 1);
        else
            run = 1;
    }
    return text.chars;
}

NamedTensors synthetic_inputs(Arena *arena, const Graph *graph, const ampc_options *options) {
    Arena *scratch = scratch_arena();
    InputShapes chosen = choose_shapes(scratch, graph, options->measure.shapes.items,
                                       options->measure.shapes.count, NULL);
    NamedTensors inputs = {0};
    uint64_t state = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (!chosen.shapes[i] && (input->initializer || type_is_optional(input->type)))
            continue;
        if (type_is_sequence(input->type))
            fail("input '%s' is a sequence, which cannot be made up; give data with --input",
                 input->name);
        if (!chosen.shapes[i])
            fail("input '%s' declares no shape; give one with --shape, or data with --input",
                 input->name);
        Tensor tensor = made_up_tensor(arena, input->type.dtype, *chosen.shapes[i], &state);
        if (input == chosen.switched_off)
            memset(tensor.data, false, tensor_size(&tensor));
        PUSH(arena, inputs, (NamedTensor){input->name, tensor});
    }
    if (inputs.count > 0)
        send_note(options, "the inputs are synthetic: %s", shapes_text(scratch, inputs));
    arena_free(scratch);
    return inputs;
}
