// Inputs that are made up.
#include <inttypes.h>

#include "compile/inputs.h"

// A free size is 1 where it first leads a shape, as a batch does, and this anywhere else.
enum { FREE_SIZE = 64 };

typedef struct {
    Arena *arena;
    Map sizes;  // by symbol
    Map shapes; // that the user gave, by input
} Maker;

static bool is_symbol(const char *symbol) {
    return symbol && *symbol && !same(symbol, "?");
}

static void give_shape(Maker *maker, const Declaration *input, const Shape *shape) {
    const char *name = input->value->name;
    if (input->rank >= 0 && input->rank != shape->rank)
        fail("--shape gives input '%s' rank %d, but it has rank %d", name, shape->rank,
             input->rank);
    for (int axis = 0; axis < input->rank; axis++) {
        Dim dim = input->dims[axis];
        if (dim.size >= 0 && dim.size != shape->dims[axis])
            fail("--shape gives input '%s' the shape %s, but its axis %d is fixed at %" PRId64,
                 name, shape_text(shape).chars, axis, dim.size);
        if (is_symbol(dim.symbol))
            map_put(maker->arena, &maker->sizes, dim.symbol, (void *)&shape->dims[axis]);
    }
    map_put(maker->arena, &maker->shapes, name, (void *)shape);
}

static void give(Maker *maker, const Graph *graph, const NamedShape *given) {
    Nearest nearest = {given->name};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (same(input->value->name, given->name)) {
            give_shape(maker, input, &given->shape);
            return;
        }
        nearest_offer(&nearest, input->value->name);
        for (int axis = 0; axis < input->rank; axis++)
            if (is_symbol(input->dims[axis].symbol))
                nearest_offer(&nearest, input->dims[axis].symbol);
    }
    if (!nearest.best || !same(nearest.best, given->name))
        fail("--shape names '%s', which is neither an input nor a free size%s%s%s", given->name,
             nearest.best ? "; did you mean " : "", nearest.best ? nearest.best : "",
             nearest.best ? "?" : "");
    if (given->shape.rank != 1)
        fail("--shape gives '%s' a shape, but it is one size", given->name);
    map_put(maker->arena, &maker->sizes, given->name, (void *)given->shape.dims);
}

static Shape made_up_shape(Maker *maker, const Declaration *input) {
    const Shape *given = map_get(&maker->shapes, input->value->name);
    if ((input->rank < 0 && !given) || type_is_sequence(input->value->type))
        fail("input '%s' declares no tensor shape, so it cannot be made up", input->value->name);
    if (given)
        return *given;
    Shape shape = {0};
    for (int axis = 0; axis < input->rank; axis++) {
        Dim dim = input->dims[axis];
        const int64_t *bound = is_symbol(dim.symbol) ? map_get(&maker->sizes, dim.symbol) : NULL;
        int64_t size = dim.size >= 0 ? dim.size : axis ? FREE_SIZE : 1;
        shape_push(&shape, bound ? *bound : size);
        if (is_symbol(dim.symbol) && !bound)
            map_put(maker->arena, &maker->sizes, dim.symbol,
                    arena_copy(maker->arena, &size, 1, sizeof size));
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

NamedTensors synthetic_inputs(Arena *arena, const Graph *graph, const ampc_options *options) {
    Maker maker = {arena};
    for (size_t i = 0; i < options->measure.shapes.count; i++)
        give(&maker, graph, &options->measure.shapes.items[i]);
    NamedTensors inputs = {0};
    Text shapes = text_new(arena);
    uint64_t state = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (input->initializer || type_is_optional(input->type))
            continue;
        Shape shape = made_up_shape(&maker, &graph->inputs.items[i]);
        Tensor tensor = made_up_tensor(arena, input->type.dtype, shape, &state);
        text_add(&shapes, "%s%s %s", inputs.count ? ", " : "", input->name,
                 shape_text(&shape).chars);
        PUSH(arena, inputs, (NamedTensor){input->name, tensor});
    }
    if (inputs.count > 0)
        send_note(options, "the inputs are synthetic: %s", shapes.chars);
    return inputs;
}
