// Each axis has a size, which is a number, an unknown, or a formula of unknowns. What is known of
// them is put as equations, the firmest first, and each one settles the unknowns that it touches.
#include "compile/sizes.h"

#include <inttypes.h>
#include <math.h>

#include "base/limits.h"
#include "compile/formula.h"
#include "passes/decoder.h"

enum { USUAL_SIZE = 64 };
static const double LARGEST_SIZE = (int64_t)1 << MAX_ELEMENTS_LOG2;

typedef struct Size Size;
typedef VEC(Size *) SizeList;

struct Size {
    const char *name;  // null for a number, and for a free size without a name
    SizeList unknowns; // of a formula, which the name spells; empty for any other
    double value;      // until it is settled, the one that it would like
    bool is_settled;
};

typedef struct {
    Arena *arena;
    const Graph *graph;
    Map by_name;
    SizeList named; // in the order of the inputs
    Size ***axes;   // by input
    const Shape **shapes;
} Solver;

static bool is_formula(const Size *size) {
    return size->unknowns.count > 0;
}

static bool depends_on(const Size *size, const Size *unknown) {
    for (size_t i = 0; i < size->unknowns.count; i++)
        if (size->unknowns.items[i] == unknown)
            return true;
    return false;
}

static double value_named(void *solver, const char *name) {
    const Size *size = map_get(&((Solver *)solver)->by_name, name);
    return size ? size->value : NAN;
}

static double value_of(Solver *solver, const Size *size) {
    double value = size->value;
    if (is_formula(size) && !size->is_settled)
        formula_evaluate(size->name, value_named, solver, &value);
    return value;
}

static bool is_size(double value) {
    return value >= 0 && value <= LARGEST_SIZE && value == floor(value);
}

static void settle(Size *size, double value) {
    size->value = value;
    size->is_settled = true;
}

static Size *size_new(Solver *solver, Size size) {
    return arena_copy(solver->arena, &size, 1, sizeof size);
}

// ---- What the model declares

static Size *size_named(Solver *solver, const char *name, double usual) {
    Size *size = map_get(&solver->by_name, name);
    if (!size) {
        size = size_new(solver, (Size){name, .value = usual});
        map_put(solver->arena, &solver->by_name, name, size);
        PUSH(solver->arena, solver->named, size);
    }
    return size;
}

static Size *size_declared(Solver *solver, Dim dim, double usual) {
    if (dim.size >= 0)
        return size_new(solver, (Size){.value = (double)dim.size, .is_settled = true});
    bool has_name = dim.symbol && *dim.symbol && !same(dim.symbol, "?");
    return has_name ? size_named(solver, dim.symbol, usual)
                    : size_new(solver, (Size){.value = usual});
}

typedef struct {
    Arena *arena;
    VEC(const char *) names;
} NameList;

static double list_name(void *context, const char *name) {
    NameList *list = context;
    PUSH(list->arena, list->names, arena_format(list->arena, "%s", name));
    return 1;
}

// The names in a formula; none if the text is only a name, as "batch", "-1" and "batch-size" are.
static NameList names_in(const Solver *solver, const char *text) {
    NameList list = {solver->arena};
    if (!formula_evaluate(text, list_name, &list, &(double){0}) || !strpbrk(text, "+-*/%("))
        return (NameList){0};
    bool may_be_one_name = !strpbrk(text, "+*( ");
    for (size_t i = 0; may_be_one_name && i < list.names.count; i++)
        if (!map_get(&solver->by_name, list.names.items[i]))
            return (NameList){0};
    return list;
}

static void declare_sizes(Solver *solver, const Shape *usual) {
    for (size_t i = 0; i < solver->graph->inputs.count; i++) {
        const Declaration *input = &solver->graph->inputs.items[i];
        solver->axes[i] = NEW_ARRAY(solver->arena, Size *, (size_t)MAX(input->rank, 0));
        for (int axis = 0; axis < input->rank; axis++) {
            int64_t size = usual && axis < usual[i].rank ? usual[i].dims[axis]
                           : axis                        ? USUAL_SIZE
                                                         : 1;
            solver->axes[i][axis] = size_declared(solver, input->dims[axis], (double)size);
        }
    }
    for (size_t i = 0; i < solver->named.count; i++) {
        Size *size = solver->named.items[i];
        NameList list = names_in(solver, size->name);
        for (size_t j = 0; j < list.names.count; j++) {
            Size *unknown = size_named(solver, list.names.items[j], size->value);
            if (!depends_on(size, unknown))
                PUSH(solver->arena, size->unknowns, unknown);
        }
    }
}

// ---- What the user gives

static void give_shape(Solver *solver, const Declaration *input, const Shape *shape) {
    const char *name = input->value->name;
    size_t i = (size_t)(input - solver->graph->inputs.items);
    if (input->rank >= 0 && input->rank != shape->rank)
        fail("--shape gives input '%s' rank %d, but it has rank %d", name, shape->rank,
             input->rank);
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t fixed = input->dims[axis].size;
        if (fixed >= 0 && fixed != shape->dims[axis])
            fail("--shape gives input '%s' the shape %s, but its axis %d is fixed at %" PRId64,
                 name, shape_text(shape).chars, axis, fixed);
        settle(solver->axes[i][axis], (double)shape->dims[axis]);
    }
    solver->shapes[i] = shape;
}

static _Noreturn void fail_unknown(const Solver *solver, const char *name) {
    Nearest nearest = {name};
    for (size_t i = 0; i < solver->graph->inputs.count; i++)
        nearest_offer(&nearest, solver->graph->inputs.items[i].value->name);
    for (size_t i = 0; i < solver->named.count; i++)
        nearest_offer(&nearest, solver->named.items[i]->name);
    if (!nearest.best)
        fail("--shape names '%s', but the model has no inputs", name);
    fail("--shape names '%s', which is neither an input nor a dynamic axis; did you mean %s?", name,
         nearest.best);
}

static void give(Solver *solver, const NamedShape *given) {
    const Declaration *input = graph_input_named(solver->graph, given->name);
    Size *size = map_get(&solver->by_name, given->name);
    if (input)
        give_shape(solver, input, &given->shape);
    else if (!size)
        fail_unknown(solver, given->name);
    else if (given->shape.rank != 1)
        fail("'%s' is a dynamic axis, so --shape takes one number for it", given->name);
    else
        settle(size, (double)given->shape.dims[0]);
}

// ---- Equations

// whole = part + rest, where the rest may be null.
typedef struct {
    Size *whole, *part, *rest;
} Equation;

static double excess(Solver *solver, Equation equation) {
    return value_of(solver, equation.whole) - value_of(solver, equation.part) -
           (equation.rest ? value_of(solver, equation.rest) : 0);
}

// Bisects, since sizes rise or fall with what they depend on. Failing, it changes nothing.
static bool solve_for(Solver *solver, Equation equation, Size *unknown, double least) {
    double before = unknown->value, low = least, high = LARGEST_SIZE;
    unknown->value = low;
    double at_least = excess(solver, equation);
    while (at_least != 0 && high - low > 1) {
        unknown->value = floor((low + high) / 2);
        *(excess(solver, equation) * at_least > 0 ? &low : &high) = unknown->value;
    }
    unknown->value = at_least == 0 ? least : high;
    bool is_solved = excess(solver, equation) == 0;
    if (!is_solved)
        unknown->value = before;
    return is_solved;
}

// Moves one of the unknowns, and to 0 only if nothing else will do.
static bool solve_for_any(Solver *solver, Equation equation, SizeList unknowns) {
    for (int least = 1; least >= 0; least--)
        for (size_t i = 0; i < unknowns.count; i++)
            if (solve_for(solver, equation, unknowns.items[i], least))
                return true;
    return false;
}

static void add_unknowns(Arena *arena, SizeList *list, Size *size) {
    if (!size || size->is_settled)
        return;
    if (!is_formula(size))
        PUSH(arena, *list, size);
    for (size_t i = 0; i < size->unknowns.count; i++)
        add_unknowns(arena, list, size->unknowns.items[i]);
}

// Settles the equation's unknowns so that it holds. Failing, it changes nothing.
static bool solve(Solver *solver, Equation equation) {
    SizeList unknowns = {0};
    add_unknowns(solver->arena, &unknowns, equation.whole);
    add_unknowns(solver->arena, &unknowns, equation.part);
    add_unknowns(solver->arena, &unknowns, equation.rest);
    double *liked = NEW_ARRAY(solver->arena, double, unknowns.count);
    for (size_t i = 0; i < unknowns.count; i++)
        liked[i] = unknowns.items[i]->value;
    bool is_solved = excess(solver, equation) == 0 || solve_for_any(solver, equation, unknowns);
    // The usual sizes may leave no room for it, as in past + new = 10.
    for (size_t i = 0; !is_solved && i < unknowns.count; i++)
        unknowns.items[i]->value = 1;
    is_solved = is_solved || solve_for_any(solver, equation, unknowns);
    for (size_t i = 0; i < unknowns.count; i++)
        if (is_solved)
            unknowns.items[i]->is_settled = true;
        else
            unknowns.items[i]->value = liked[i];
    return is_solved;
}

static bool solve_formula(Solver *solver, const Size *formula, double value) {
    return solve(solver, (Equation){&(Size){formula->name, formula->unknowns},
                                    &(Size){.value = value, .is_settled = true}});
}

// ---- Decoders

static Size *size_at(const Solver *solver, InputAxis place) {
    return solver->axes[place.input][place.axis];
}

// Optimum writes "past + 1" for past + new, which holds for the one new token that it has in mind.
// Returns that number, or 0 for any other symbol.
static double step_in(Solver *solver, const char *symbol, const Size *past) {
    NameList list = symbol && strchr(symbol, '+') ? names_in(solver, symbol) : (NameList){0};
    if (list.names.count != 1 || map_get(&solver->by_name, list.names.items[0]) != past)
        return 0;
    double total = 0;
    formula_evaluate(symbol, value_named, solver, &total);
    bool is_sum = !strpbrk(symbol, "*/%(");
    return is_sum && is_size(total - past->value) ? total - past->value : 0;
}

// Of new tokens, if the model was exported for a certain number; else 0.
static double intended_step(Solver *solver, const Decoder *decoder, const Size *past) {
    double step = 0;
    for (size_t i = 0; !step && i < decoder->totals.count; i++)
        step = step_in(solver, size_at(solver, decoder->totals.items[i])->name, past);
    for (size_t i = 0; i < solver->graph->results->input_count; i++)
        for (int axis = 0; !step && axis < solver->graph->outputs[i].rank; axis++)
            step = step_in(solver, solver->graph->outputs[i].dims[axis].symbol, past);
    return step ? step : decoder->cache_switch && value_of(solver, past) > 0;
}

// torch.export gives names of their own to sizes that must be equal. They follow one that is
// settled, or else the first.
static void make_alike(Solver *solver, InputAxes places) {
    const Size *leader = NULL;
    for (size_t i = places.count; i-- > 0;)
        if (size_at(solver, places.items[i])->is_settled || (i == 0 && !leader))
            leader = size_at(solver, places.items[i]);
    for (size_t i = 0; leader && i < places.count; i++) {
        Size *size = size_at(solver, places.items[i]);
        if (!size->is_settled && !is_formula(size) && (leader->is_settled || !is_formula(leader)))
            *size = (Size){size->name, .value = leader->value, .is_settled = leader->is_settled};
    }
}

// transformers.onnx calls the cache's length "past + new" too, although the graph appends to it.
static void separate_cache(Solver *solver, const Decoder *decoder) {
    if (!decoder->appends || !decoder->totals.count)
        return;
    const Size *total = size_at(solver, decoder->totals.items[0]);
    Size *past = size_new(solver, (Size){.value = USUAL_SIZE});
    for (size_t i = total->unknowns.count; i-- > 0;)
        if (total->unknowns.items[i] != size_at(solver, decoder->tokens.items[0]))
            past = total->unknowns.items[i];
    for (size_t i = 0; i < decoder->pasts.count; i++) {
        InputAxis place = decoder->pasts.items[i];
        if (size_at(solver, place) == total)
            solver->axes[place.input][place.axis] = past;
    }
}

static void align_decoder(Solver *solver, const Decoder *decoder) {
    make_alike(solver, decoder->batches);
    make_alike(solver, decoder->pasts);
    make_alike(solver, decoder->tokens);
    make_alike(solver, decoder->encoded);
}

// onnxruntime-genai leaves the size of its heads open, and only an empty cache fits any.
static void empty_unknown_cache(Solver *solver, const Decoder *decoder) {
    InputAxis place = decoder->pasts.items[0];
    int last = solver->graph->inputs.items[place.input].rank - 1;
    Size *past = size_at(solver, place);
    if (last > place.axis && !solver->axes[place.input][last]->is_settled && !past->is_settled &&
        !is_formula(past))
        past->value = 0;
}

static void fit_decoder(Solver *solver, const Decoder *decoder) {
    InputAxis ids = decoder->tokens.items[0];
    Size *past = size_at(solver, decoder->pasts.items[0]), *tokens = size_at(solver, ids);
    bool takes_any_step = solver->graph->inputs.items[ids.input].dims[ids.axis].size < 0;
    double step = intended_step(solver, decoder, past);
    bool is_prompt = !past->is_settled && past->value == 0;
    if (step && !is_prompt && !tokens->is_settled && tokens != past)
        tokens->value = step;
    for (size_t i = 0; i < decoder->totals.count; i++) {
        Size *total = size_at(solver, decoder->totals.items[i]);
        if (takes_any_step && step_in(solver, total->name, past))
            total->unknowns.count = 0;
        // A cache of fixed capacity is as long as its mask, and any other formula knows best.
        if (total != past && !is_formula(total))
            solve(solver, (Equation){total, past, tokens});
    }
}

// ---- The shapes

// Exporters name sizes loosely, so a formula that was given and cannot be met is not yet an error.
static void fit_given_formulas(Solver *solver) {
    for (size_t i = 0; i < solver->named.count; i++) {
        const Size *size = solver->named.items[i];
        if (is_formula(size) && size->is_settled)
            solve_formula(solver, size, size->value);
    }
}

// With the usual sizes, "length - 100" and "width/3" would be no sizes.
static void fit_other_formulas(Solver *solver) {
    for (size_t i = 0; i < solver->named.count; i++) {
        const Size *size = solver->named.items[i];
        double value = value_of(solver, size);
        if (is_formula(size) && !size->is_settled && (value == 0 || !is_size(value)))
            solve_formula(solver, size, size->value);
    }
}

static const Shape *shape_of(Solver *solver, size_t i) {
    const Declaration *input = &solver->graph->inputs.items[i];
    Shape *shape = NEW(solver->arena, Shape);
    for (int axis = 0; axis < input->rank; axis++) {
        const Size *size = solver->axes[i][axis];
        double value = value_of(solver, size);
        if (!is_size(value))
            fail("axis %d of input '%s' (%s) cannot have the size %.15g; give other sizes with "
                 "--shape",
                 axis, input->value->name, size->name ? size->name : "?", value);
        shape_push(shape, (int64_t)value);
    }
    return shape;
}

InputShapes choose_shapes(Arena *arena, const Graph *graph, const NamedShape *given, size_t count,
                          const Shape *usual) {
    Solver solver = {arena, graph, .axes = NEW_ARRAY(arena, Size **, graph->inputs.count),
                     .shapes = NEW_ARRAY(arena, const Shape *, graph->inputs.count)};
    declare_sizes(&solver, usual);
    Decoder decoder = find_decoder(arena, graph);
    separate_cache(&solver, &decoder);
    for (size_t i = 0; i < count; i++)
        give(&solver, &given[i]);
    if (decoder.pasts.count && !usual)
        empty_unknown_cache(&solver, &decoder);
    align_decoder(&solver, &decoder);
    if (decoder.pasts.count)
        fit_decoder(&solver, &decoder);
    fit_given_formulas(&solver);
    fit_other_formulas(&solver);
    align_decoder(&solver, &decoder);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (!solver.shapes[i] && input->rank >= 0 && !input->value->initializer &&
            !type_is_optional(input->value->type))
            solver.shapes[i] = shape_of(&solver, i);
    }
    bool is_cache_empty =
        decoder.pasts.count && value_of(&solver, size_at(&solver, decoder.pasts.items[0])) == 0;
    return (InputShapes){solver.shapes, is_cache_empty ? decoder.cache_switch : NULL};
}
