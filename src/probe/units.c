// The first steps of a model often map each input element to a*x + b, with constants that tell its
// units: (x - mean) / deviation, or x / 32768. Running those steps alone finds a, b and the element
// behind each result, however the inputs are sliced and joined on the way.
#include <math.h>

#include "ir/clone.h"
#include "ir/edit.h"
#include "measure/strict_model.h"
#include "ops/constant.h"
#include "passes/passes.h"
#include "probe/make_up.h"

// So large that b does not drown a*x.
static const float FAR = 0x1p40F;
// Beyond this, fp32 cannot tell the elements' numbers apart.
enum { MOST_ELEMENTS = 1 << 21 };
// A map within these bounds suits inputs of unit size, as x*255 - 120 does.
static const double LEAST_FACTOR = 0.25, MOST_FACTOR = 256, FARTHEST_CENTRE = 4;

typedef enum { OTHER, MOVED, MAPPED } Stage;

static bool has_units(const Declaration *input, const InputUse *use) {
    return input->value->type.dtype == DTYPE_F32 && !input->value->initializer &&
           input->value->type.container == CONTAINER_TENSOR && use->kind != INPUT_IDS &&
           use->kind != INPUT_MASK && use->kind != INPUT_SETTINGS;
}

static bool is_linear(const Use *use) {
    const Node *node = use->node;
    return node_is(node, "Add") || node_is(node, "Sub") || node_is(node, "Mul") ||
           (use_index(use) == 0 && (node_is(node, "Div") || node_is(node, "BatchNormalization")));
}

static Stage stage_after(const Node *node, const uint8_t *stages) {
    bool moves = op_has(node, OP_MOVES) || is_precision_cast(node);
    Stage stage = OTHER;
    size_t operands = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (!input || !dtype_in(input->type.dtype, FLOATS) || value_literal_behind(input))
            continue;
        if (!stages[input->id] || !(moves || is_linear(&node->inputs[i])))
            return OTHER;
        stage = MAX(stage, stages[input->id]);
        operands++;
    }
    return moves ? stage : operands == 1 ? MAPPED : OTHER;
}

static bool ends_here(const Value *value, const uint8_t *stages) {
    FOR_USES(use, value) {
        const Value *result = node_output(use->node, 0);
        if (result && !op_has(use->node, OP_SHAPE_ONLY) && !stages[result->id])
            return true;
    }
    return false;
}

// A model whose outputs are where the maps end; null if there is no map.
static Model *first_steps(Arena *arena, const Model *whole, const InputUse *uses) {
    Model *model = model_clone(arena, whole);
    Graph *graph = model->graph;
    uint8_t *stages = NEW_ARRAY(arena, uint8_t, model->value_count);
    for (size_t i = 0; i < graph->inputs.count; i++)
        stages[graph->inputs.items[i].value->id] =
            has_units(&graph->inputs.items[i], &uses[i]) ? MOVED : OTHER;
    FOR_NODES(node, graph)
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] && node->outputs[i]->type.dtype == DTYPE_F32 &&
                node->outputs[i]->type.container == CONTAINER_TENSOR)
                stages[node->outputs[i]->id] = (uint8_t)stage_after(node, stages);
    VEC(Declaration) ends = {0};
    bool has_map = false;
    GraphValues values = graph_values(arena, graph);
    for (size_t i = 0; i < values.count; i++)
        if (stages[values.items[i]->id] && ends_here(values.items[i], stages)) {
            PUSH(arena, ends, declaration_for(values.items[i]));
            has_map |= stages[values.items[i]->id] == MAPPED;
        }
    if (!has_map)
        return NULL;
    node_truncate_inputs(graph->results, 0);
    graph_set_outputs(graph, ends.items, ends.count);
    pass_remove_dead_code(model);
    return model;
}

typedef struct {
    Arena *arena;
    StrictModel steps;
    NamedTensors inputs;
    bool *has_units; // by sample's input
    int64_t count;   // of those inputs' elements, which are numbered through
} Survey;

// With element n of all the inputs at first + n * step.
static const Tensor *run_on_ramp(const Survey *survey, float first, float step) {
    NamedTensors inputs = {0};
    for (size_t i = 0, n = 0; i < survey->inputs.count; i++) {
        NamedTensor input = survey->inputs.items[i];
        if (survey->has_units[i]) {
            float *ramp = input.tensor.data =
                arena_buffer(survey->arena, tensor_size(&input.tensor), 1);
            for (int64_t j = 0; j < tensor_count(&input.tensor); j++)
                ramp[j] = first + (float)n++ * step;
        }
        PUSH(survey->arena, inputs, input);
    }
    return strict_model_run(survey->arena, &survey->steps, inputs, NULL).outputs;
}

typedef struct {
    float factor, offset; // of a map that does not suit unit size; both 0 if there is none
    bool has_plain_use;   // another one does
} Unit;

static void read_maps(const Survey *survey, const Tensor *at_zero, const Tensor *far,
                      const Tensor *ramp, Unit *units) {
    bool agree =
        shape_equal(&at_zero->shape, &far->shape) && shape_equal(&far->shape, &ramp->shape);
    for (int64_t i = 0; agree && i < tensor_count(at_zero); i++) {
        double offset = ((const float *)at_zero->data)[i];
        double rise = ((const float *)far->data)[i] - offset, factor = rise / FAR;
        double n = round((((const float *)ramp->data)[i] - offset) / rise) - 1;
        if (!(n >= 0 && n < (double)survey->count))
            continue;
        Unit *unit = &units[(int64_t)n];
        if (fabs(factor) >= LEAST_FACTOR && fabs(factor) <= MOST_FACTOR &&
            fabs(offset / factor) <= FARTHEST_CENTRE)
            unit->has_plain_use = true;
        else
            *unit = (Unit){(float)factor, (float)offset, unit->has_plain_use};
    }
}

// A mere factor may be a step size or a frequency, if the element is also used as it is.
static float in_units(float element, Unit unit) {
    bool is_told = unit.factor != 0 && !(unit.has_plain_use && unit.offset == 0);
    return is_told ? (element - unit.offset) / unit.factor : element;
}

static void apply_units(const Survey *survey) {
    const Tensor *at_zero = run_on_ramp(survey, 0, 0), *far = run_on_ramp(survey, FAR, 0);
    const Tensor *ramp = run_on_ramp(survey, FAR, FAR);
    Unit *units = NEW_ARRAY(survey->arena, Unit, survey->count);
    for (size_t i = 0; i < survey->steps.source->graph->results->input_count; i++)
        read_maps(survey, &at_zero[i], &far[i], &ramp[i], units);
    for (size_t i = 0, n = 0; i < survey->inputs.count; i++) {
        const Tensor *input = &survey->inputs.items[i].tensor;
        for (int64_t j = 0; survey->has_units[i] && j < tensor_count(input); j++)
            ((float *)input->data)[j] = in_units(((float *)input->data)[j], units[n++]);
    }
}

void fit_units(const Model *model, const InputUse *uses, NamedTensors inputs) {
    Arena *scratch = scratch_arena();
    Survey survey = {scratch, .inputs = inputs, NEW_ARRAY(scratch, bool, inputs.count)};
    const Graph *graph = model->graph;
    for (size_t i = 0, fed = 0; i < graph->inputs.count; i++) {
        if (graph->inputs.items[i].value->initializer)
            continue;
        survey.has_units[fed] = has_units(&graph->inputs.items[i], &uses[i]);
        survey.count += survey.has_units[fed] ? tensor_count(&inputs.items[fed].tensor) : 0;
        fed++;
    }
    bool is_readable = survey.count > 0 && survey.count <= MOST_ELEMENTS;
    const Model *steps = is_readable ? first_steps(scratch, model, uses) : NULL;
    if (steps) {
        survey.steps = strict_model_new(scratch, steps);
        apply_units(&survey);
    }
    arena_free(scratch);
}
