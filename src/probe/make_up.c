#include "probe/make_up.h"

#include <math.h>

#include "compile/sizes.h"
#include "passes/decoder.h"
#include "probe/signals.h"

enum { SPECIAL_IDS = 32, PADDED_ONE_IN = 4, COLOURS = 3, CHECKED_EVERY = 1 << 16 };

typedef struct {
    Stream stream;
    Style style;
    int turn; // how many samples before it had this style
    const InputUse *use;
    DType dtype;
    Shape shape;
    int64_t length; // of the last axis
    int64_t sequence_length;
} Recipe;

static double id_at(const Recipe *recipe, int64_t i) {
    const InputUse *use = recipe->use;
    int64_t rows = use->highest - use->lowest + 1, special = MIN(rows, SPECIAL_IDS);
    double chance = uniform_at(recipe->stream, i);
    i += recipe->turn; // for an input of one id
    int64_t pair = i / 2;
    if (recipe->style == STYLE_LOW)
        return (double)(use->lowest + i % special);
    if (recipe->style == STYLE_HIGH && i % 2 == 0)
        return (double)(use->highest - pair % special);
    if (recipe->style == STYLE_HIGH && pair < LOUD_ROWS)
        return (double)use->loud[pair];
    return (double)use->lowest +
           floor(recipe->style == STYLE_HIGH ? chance * (double)rows : pow((double)rows, chance));
}

static double mask_at(const Recipe *recipe, int64_t i) {
    int64_t padding = recipe->length / PADDED_ONE_IN, position = i % recipe->length;
    return recipe->style == STYLE_LOW     ? position < recipe->length - padding
           : recipe->style == STYLE_USUAL ? position >= padding
                                          : 1;
}

// Models take the longest of the lengths for that of the padded sequence, so the first is whole.
static double length_at(const Recipe *recipe, int64_t i) {
    int64_t padding = i == 0 ? 0 : recipe->sequence_length / PADDED_ONE_IN;
    return (double)(recipe->sequence_length - padding);
}

static double element_at_index(const Recipe *recipe, int64_t i) {
    static const double FIRST_POSITIONS[STYLES] = {100, 0, 900};
    switch (recipe->use->kind) {
    case INPUT_IDS:
        return id_at(recipe, i);
    case INPUT_POSITIONS:
        return FIRST_POSITIONS[recipe->style] + (double)(i % recipe->length);
    case INPUT_MASK:
        return mask_at(recipe, i);
    case INPUT_LENGTHS:
        return length_at(recipe, i);
    case INPUT_SETTINGS:
        return recipe->style == STYLE_USUAL ? 1 : 0.5 + 0.5 * uniform_at(recipe->stream, i);
    case INPUT_EMBEDDING:
        if (recipe->style == STYLE_USUAL)
            return normal_at(recipe->stream, i) / sqrt((double)recipe->length);
        // fall through
    default:
        if (!dtype_in(recipe->dtype, FLOATS)) // 1 suits switches, counts, indices and divisors
            return 1;
        return recipe->style == STYLE_LOW ? uniform_at(recipe->stream, i)
                                          : normal_at(recipe->stream, i);
    }
}

static void map_linearly(double *elements, int64_t count, double offset, double factor) {
    for (int64_t i = 0; i < count; i++)
        elements[i] = (elements[i] + offset) * factor;
}

static void fill(const Recipe *recipe, double *elements) {
    static const double DETAIL[STYLES] = {1, 0.3, 0}, HISS[STYLES] = {0.02, 3e-5, 1e-3};
    static const double IMAGE_MEAN = 0.45, IMAGE_DEVIATION = 0.225, AUDIO_DEVIATION = 0.11;
    int64_t count = shape_count(&recipe->shape);
    bool is_float = dtype_in(recipe->dtype, FLOATS);
    if (recipe->use->kind == INPUT_IMAGE) {
        make_up_image(recipe->stream, &recipe->shape, recipe->use->channel_axis,
                      DETAIL[recipe->style], elements);
        if (!is_float)
            map_linearly(elements, count, 0, UINT8_MAX);
        else if (recipe->style != STYLE_LOW)
            map_linearly(elements, count, -IMAGE_MEAN, 1 / IMAGE_DEVIATION);
    } else if (recipe->use->kind == INPUT_AUDIO) {
        make_up_audio(recipe->stream, &recipe->shape, HISS[recipe->style], elements);
        if (!is_float || recipe->style == STYLE_HIGH)
            map_linearly(elements, count, 0, is_float ? 1 / AUDIO_DEVIATION : INT16_MAX);
    } else {
        for (int64_t i = 0; i < count; i++) {
            elements[i] = element_at_index(recipe, i);
            if (i % CHECKED_EVERY == 0)
                budget_check();
        }
    }
}

static Tensor tensor_for(Arena *arena, const Recipe *recipe) {
    int64_t count = dims_count(recipe->shape.dims, (size_t)recipe->shape.rank);
    Tensor tensor = {TENSOR_DENSE, recipe->dtype, recipe->shape};
    tensor.data = arena_buffer(arena, tensor_size(&tensor), 1);
    Arena *scratch = scratch_arena();
    double *elements = arena_buffer(scratch, (size_t)count, sizeof *elements);
    if (count)
        fill(recipe, elements);
    convert_elements(tensor.dtype, tensor.data, DTYPE_F64, elements, count);
    arena_free(scratch);
    return tensor;
}

static int64_t usual_size(const Declaration *input, const InputUse *use, int axis,
                          FreeSizes sizes) {
    if (use->kind == INPUT_IMAGE && axis >= input->rank - 3)
        return axis == use->channel_axis ? COLOURS : sizes.side;
    if (use->kind == INPUT_AUDIO && axis == input->rank - 1)
        return sizes.samples;
    bool is_bare_sequence = input->rank == 1 && (use->kind == INPUT_IDS || use->kind == INPUT_MASK);
    return axis > 0 || is_bare_sequence ? sizes.length : sizes.batch;
}

static InputShapes shapes_for(Arena *arena, const Graph *graph, const InputUse *uses,
                              FreeSizes sizes) {
    Shape *usual = NEW_ARRAY(arena, Shape, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++)
        for (int axis = 0; axis < graph->inputs.items[i].rank; axis++)
            shape_push(&usual[i], usual_size(&graph->inputs.items[i], &uses[i], axis, sizes));
    InputShapes with_cache = choose_shapes(arena, graph, NULL, 0, usual);
    Decoder decoder = find_decoder(arena, graph);
    if (!sizes.is_prompt || !decoder.pasts.count || decoder.cache_switch)
        return with_cache;
    for (size_t i = 0; i < decoder.pasts.count; i++)
        usual[decoder.pasts.items[i].input].dims[decoder.pasts.items[i].axis] = 0;
    InputShapes prompt = choose_shapes(arena, graph, NULL, 0, usual);
    InputAxis ids = decoder.tokens.items[0];
    return prompt.shapes[ids.input] && prompt.shapes[ids.input]->dims[ids.axis] > 1 ? prompt
                                                                                    : with_cache;
}

// That of the first free axis after a batch, and else of the first input's second axis.
static int64_t sequence_length(const Graph *graph, InputShapes chosen) {
    int64_t length = 0;
    for (size_t i = 0; i < graph->inputs.count; i++)
        for (int axis = 1; chosen.shapes[i] && axis < chosen.shapes[i]->rank; axis++) {
            if (graph->inputs.items[i].dims[axis].size < 0)
                return chosen.shapes[i]->dims[axis];
            length = length ? length : chosen.shapes[i]->dims[axis];
        }
    return MAX(length, 1);
}

NamedTensors make_up_inputs(Arena *arena, const Graph *graph, const InputUse *uses, FreeSizes sizes,
                            int number) {
    Arena *scratch = scratch_arena();
    InputShapes chosen = shapes_for(scratch, graph, uses, sizes);
    int64_t sequence = sequence_length(graph, chosen);
    NamedTensors inputs = {0};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        const Shape *shape = chosen.shapes[i];
        if (input->initializer)
            continue;
        if (type_is_optional(input->type)) {
            PUSH(arena, inputs, (NamedTensor){input->name, {TENSOR_NONE, input->type.dtype}});
            continue;
        }
        if (type_is_sequence(input->type) || !shape)
            fail("input '%s' %s", input->name, shape ? "is a sequence" : "declares no shape");
        Recipe recipe = {{((uint64_t)number << 32) + i},
                         (Style)(number % STYLES),
                         number / STYLES,
                         &uses[i],
                         input->type.dtype,
                         *shape,
                         shape->rank ? shape->dims[shape->rank - 1] : 1,
                         sequence};
        PUSH(arena, inputs, (NamedTensor){input->name, tensor_for(arena, &recipe)});
    }
    arena_free(scratch);
    return inputs;
}
