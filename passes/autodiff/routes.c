// An export keeps neither detach() nor a custom backward function, but two forms show that a
// gradient went straight through rounding: a term that is both added and taken off, and rounding
// between a scale and its inverse.
#include <math.h>

#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/gradient.h"
#include "ops/quantize/groups.h"
#include "passes/autodiff/steps.h"

// An input of a node.
typedef struct Port {
    Node *node;
    size_t input;
} Port;

static Value *value_at(Port port) {
    return port.node ? node_input(port.node, port.input) : NULL;
}

static bool is_float(const Value *value) {
    return dtype_in(value->type.dtype, FLOATS);
}

// The value without the copies that lead to it and keep its numbers.
static const Value *source_of(const Value *value) {
    while (value->producer && (node_is(value->producer, "Identity") ||
                               (op_has(value->producer, OP_CONVERTS) && is_float(value) &&
                                is_float(node_input(value->producer, 0)))))
        value = node_input(value->producer, 0);
    return value;
}

static bool is_any_of(const Node *node, const char *one, const char *other) {
    return node && (node_is(node, one) || node_is(node, other));
}

// Whether they are stored numbers, of which each pair is equal or, if `inverts`, has the product 1.
static bool numbers_match(const Value *a, const Value *b, bool inverts) {
    const Literal *left = value_literal_behind(a), *right = value_literal_behind(b);
    if (!left || !right || left->count != right->count || left->sparse_values ||
        right->sparse_values || !dtype_in(left->dtype, MIXED_FLOATS) || left->dtype != right->dtype)
        return inverts ? fabsf(scalar_behind(a) * scalar_behind(b) - 1) <= 1e-5F
                       : scalar_behind(a) == scalar_behind(b);
    float bound = left->dtype == DTYPE_F32 ? 1e-5F : 1e-2F;
    enum { PIECE = 1024 };
    float x[PIECE], y[PIECE];
    bool matches = true;
    for (int64_t first = 0; matches && first < left->count; first += PIECE) {
        int64_t count = MIN(left->count - first, PIECE);
        literal_read_floats(left, first, count, x);
        literal_read_floats(right, first, count, y);
        for (int64_t i = 0; i < count; i++)
            matches &= inverts ? fabsf(x[i] * y[i] - 1) <= bound : x[i] == y[i];
    }
    return matches;
}

// An exporter repeats what the code repeats, such as `x / scale`.
static bool is_same(const Value *a, const Value *b, int depth) {
    a = source_of(a);
    b = source_of(b);
    if (a == b || (value_literal(a) && value_literal(b)))
        return a == b || numbers_match(a, b, false);
    const Node *left = a->producer, *right = b->producer;
    bool is_alike = depth > 0 && left && right && left->def && left->def == right->def &&
                    op_has(left, OP_ELEMENTWISE | OP_VIEW) && !left->attributes.count &&
                    !right->attributes.count && left->input_count == right->input_count;
    for (size_t i = 0; is_alike && i < left->input_count; i++)
        is_alike = node_input(left, i) && node_input(right, i)
                       ? is_same(node_input(left, i), node_input(right, i), depth - 1)
                       : node_input(left, i) == node_input(right, i);
    return is_alike;
}

enum { REPEATED_DEPTH = 2 };

// ---- A term that cancels: x + (f(x) - x), where f has steps

// Real quantisers are smaller. The bound keeps the search linear.
enum { MOST_NEAR = 256 };

// What a way has passed. A step hides all else, and a reduction hides products.
typedef enum { PAST_NOTHING, PAST_PRODUCT, PAST_REDUCTION, PAST_STEP } Past;

// Values in the order in which a search back through the graph meets them.
typedef struct {
    const Value *items[MOST_NEAR];
    Past pasts[MOST_NEAR];
    size_t count;
} Near;

static bool is_among(const Near *near, const Value *value, Past past) {
    for (size_t i = 0; i < near->count; i++)
        if (near->items[i] == value && near->pasts[i] == past)
            return true;
    return false;
}

static Past passage(const Node *node, size_t input, const Value *result) {
    if (is_float(node_input(node, input)) && !node_is(node, "Dropout") &&
        (!is_float(result) || node->def->is_step || op_has(node, OP_RANDOM)))
        return PAST_STEP;
    return op_has(node, OP_REDUCES)      ? PAST_REDUCTION
           : op_has(node, OP_MULTIPLIES) ? PAST_PRODUCT
                                         : PAST_NOTHING;
}

static void add_inputs(Near *near, size_t i, bool minds_ways) {
    const Node *node = near->items[i]->producer;
    if (!node || !node->def || op_has(node, OP_SHAPE_ONLY))
        return;
    for (size_t k = 0; k < node->input_count && near->count < MOST_NEAR; k++) {
        const Value *input = node_input(node, k);
        const Literal *literal = input ? value_literal(input) : NULL;
        if (!input || (literal && (literal->count == 1 || !is_float(input))))
            continue;
        Past past = minds_ways ? passage(node, k, near->items[i]) : PAST_NOTHING;
        past = MAX(past, near->pasts[i]);
        if (is_among(near, input, past))
            continue;
        near->items[near->count] = input;
        near->pasts[near->count++] = past;
    }
}

// Whether there is a step on a way to `stepped` from x, or from what x is made of. A layer may have
// steps too, for masks or routing, but it also takes x through a product without one. A quantiser
// does so only to find a scale, which takes a reduction.
static bool steps_from(const Value *stepped, const Value *x) {
    Near sources = {{source_of(x)}, .count = 1}, ways = {{stepped}, .count = 1};
    for (size_t i = 0; i < sources.count; i++)
        add_inputs(&sources, i, false);
    bool has_step = false;
    for (size_t i = 0; i < ways.count; i++)
        if (is_among(&sources, ways.items[i], PAST_NOTHING))
            has_step |= ways.pasts[i] == PAST_STEP;
        else
            add_inputs(&ways, i, true);
    return has_step && !is_among(&ways, source_of(x), PAST_PRODUCT);
}

enum { TERMS = 3 };

typedef struct {
    Port added[TERMS], taken[TERMS];
    size_t added_count, taken_count;
} Terms;

static bool is_sum(const Node *node) {
    return is_any_of(node, "Add", "Sub") || (node && node_is(node, "Sum"));
}

// Lists the terms of a sum, with those of the sum at input `opened` in its place.
static void add_terms(Terms *terms, Node *sum, size_t opened, bool is_taken) {
    for (size_t i = 0; i < sum->input_count && node_input(sum, i); i++) {
        Port port = {sum, i};
        bool takes = is_taken != (i == 1 && node_is(sum, "Sub"));
        Node *inner = source_of(value_at(port))->producer;
        if (inner && node_is(inner, "Neg")) {
            port = (Port){inner, 0};
            takes = !takes;
            inner = source_of(value_at(port))->producer;
        }
        size_t *count = takes ? &terms->taken_count : &terms->added_count;
        if (i == opened && is_sum(inner))
            add_terms(terms, inner, SIZE_MAX, takes);
        else if ((*count)++ < TERMS)
            (takes ? terms->taken : terms->added)[*count - 1] = port;
    }
}

static Port cancelled_term(Node *sum) {
    for (size_t opened = 0; sum->input_count <= TERMS && opened <= sum->input_count; opened++) {
        Terms terms = {0};
        add_terms(&terms, sum, opened, false);
        for (size_t i = 0; terms.added_count == 2 && terms.taken_count == 1 && i < 2; i++) {
            const Value *x = value_at(terms.added[i]);
            if (is_same(x, value_at(terms.taken[0]), REPEATED_DEPTH) &&
                steps_from(value_at(terms.added[1 - i]), x))
                return terms.added[i];
        }
    }
    return (Port){0};
}

// ---- Fake quantisation: (clip(round(x / scale) + zero) - zero) * scale, in any order

enum { MOST_LINKS = 10 };

// The way back from the node that restores the scale to the one that took it out.
typedef struct {
    const Routes *routes;
    Port links[MOST_LINKS]; // the input of each node on it that leads further
    size_t count;
} Chain;

static bool is_inverse_of(const Value *inverse, const Value *value) {
    const Node *node = source_of(inverse)->producer;
    bool inverts = node && (node_is(node, "Reciprocal") ||
                            (node_is(node, "Div") && scalar_behind(node_input(node, 0)) == 1));
    return inverts && is_same(node_input(node, node->input_count - 1), value, REPEATED_DEPTH);
}

static bool scales(Port port) {
    return node_is(port.node, "Mul") || (node_is(port.node, "Div") && port.input == 0);
}

static bool undoes(Port last, Port first) {
    const Value *a = node_input(last.node, 1 - last.input);
    const Value *b = node_input(first.node, 1 - first.input);
    if (last.node->def != first.node->def)
        return before_rearranging(a) == before_rearranging(b) || is_same(a, b, REPEATED_DEPTH);
    return is_inverse_of(a, b) || is_inverse_of(b, a) || numbers_match(a, b, true);
}

static bool rounds(const Node *node) {
    return node->def->is_step || (op_has(node, OP_CONVERTS) && is_float(node->outputs[0]) &&
                                  !is_float(node_input(node, 0)));
}

// A zero point is made of stored numbers and statistics. Any other term is meant to move the
// result, as a predicted place within a cell is.
static bool adds_own_term(const Chain *chain, Port link) {
    const Value *term =
        is_any_of(link.node, "Add", "Sub") ? node_input(link.node, 1 - link.input) : NULL;
    if (!term || straight_through(chain->routes, link.node))
        return false;
    Near parts = {{term}, .count = 1};
    for (size_t i = 0; i < parts.count; i++) {
        const Node *node = parts.items[i]->producer;
        if (node ? op_has(node, OP_MULTIPLIES) : !value_literal(parts.items[i]))
            return true;
        if (node && !op_has(node, OP_REDUCES) && !is_quantizer(node))
            add_inputs(&parts, i, false);
    }
    return false;
}

// Floor alone would also be the place of a cell in a grid.
static bool quantizes(const Chain *chain) {
    bool is_rounded = false, is_cut = false, has_levels = false;
    for (size_t i = 1; i + 1 < chain->count; i++) {
        const Node *node = chain->links[i].node;
        if (!is_rounded && !is_cut && adds_own_term(chain, chain->links[i]))
            return false;
        if (node_is(node, "Round") || straight_through(chain->routes, node))
            is_rounded = true;
        else if (rounds(node))
            is_cut = true;
        else
            has_levels |= !op_has(node, OP_CONVERTS) && !node_is(node, "Identity");
    }
    return is_rounded || (is_cut && has_levels);
}

static bool keeps_level(Port port) {
    const Node *node = port.node;
    if (is_any_of(node, "Min", "Max") || node_is(node, "Add"))
        return true;
    return port.input == 0 &&
           (is_any_of(node, "Round", "Floor") || is_any_of(node, "Ceil", "Clip") ||
            is_any_of(node, "Sub", "Identity") || op_has(node, OP_CONVERTS));
}

// Continues the chain from a value to its end, and returns whether it has one.
static bool complete(Chain *chain, const Value *value) {
    Node *node = value ? value->producer : NULL;
    if (!node || !node->def || chain->count == MOST_LINKS || value->type.dtype == DTYPE_BOOL)
        return false;
    const Value *through = straight_through(chain->routes, node);
    for (size_t i = 0; i < MIN(node->input_count, through ? 1 : 2); i++) {
        Port port = chain->links[chain->count++] = (Port){node, i};
        if (scales(port) ? quantizes(chain) && undoes(chain->links[0], port)
            : through    ? complete(chain, through)
                         : keeps_level(port) && complete(chain, value_at(port)))
            return true;
        chain->count--;
    }
    return false;
}

// 1 if x is the term or adds it, -1 if it takes it off, and else 0.
static int sign_in(const Value *x, const Value *term) {
    if (is_same(x, term, REPEATED_DEPTH))
        return 1;
    const Node *sum = source_of(x)->producer;
    for (size_t i = 0; is_any_of(sum, "Add", "Sub") && i < 2; i++)
        if (!value_literal_behind(term) && is_same(node_input(sum, i), term, REPEATED_DEPTH))
            return i == 1 && node_is(sum, "Sub") ? -1 : 1;
    return 0;
}

// As in x - floor(x / y) * y, or in an angle that is brought near another. The gradient is that of
// x, which a straight one would cancel. With a clip it is the error of a quantiser.
static bool gives_remainder(const Chain *chain) {
    for (size_t i = 0; i < chain->count; i++)
        if (is_any_of(chain->links[i].node, "Min", "Max") || node_is(chain->links[i].node, "Clip"))
            return false;
    const Value *x = value_at(chain->links[chain->count - 1]);
    FOR_USES(use, chain->links[0].node->outputs[0])
        if (is_any_of(use->node, "Add", "Sub") &&
            sign_in(x, node_input(use->node, 1 - use_index(use))) ==
                (node_is(use->node, "Sub") ? 1 : -1))
            return true;
    return false;
}

static void route_chain(Routes *routes, const Chain *chain) {
    bool is_marked = false; // by a term that cancels, which leaves a computed scale its gradient
    for (size_t i = 0; i < chain->count; i++)
        is_marked |= straight_through(routes, chain->links[i].node) != NULL;
    for (size_t i = 0; i < chain->count; i++) {
        Port link = chain->links[i];
        const Node *node = link.node;
        for (size_t k = 0; k < node->input_count; k++)
            if (k != link.input && node_input(node, k) &&
                (!is_marked || value_literal_behind(node_input(node, k))))
                routes->closed[node->id] |= INPUT(MIN(k, 31));
        if (!rounds(node))
            continue;
        while (i + 1 < chain->count && !is_float(value_at(chain->links[i])))
            i++;
        routes->through[node->id] = chain->links[i];
    }
}

static void route_scaling(Routes *routes, Node *node) {
    for (size_t i = 0; i < 2; i++) {
        Chain chain = {routes, {{node, i}}, 1};
        if (!scales(chain.links[0]))
            continue;
        if (is_unscaled(routes->is_code, node_input(node, i)))
            routes->closed[node->id] |= INPUT(1 - i);
        else if (complete(&chain, node_input(node, i)) && !gives_remainder(&chain))
            route_chain(routes, &chain);
    }
}

const Routes *find_routes(Arena *arena, const Model *model) {
    Routes *routes = NEW(arena, Routes);
    *routes = (Routes){find_codes(arena, model), NEW_ARRAY(arena, Port, model->node_count),
                       NEW_ARRAY(arena, InputSet, model->node_count), model->node_count};
    FOR_NODES(node, model->graph) {
        if (!node->def || !node_output(node, 0) || !is_float(node->outputs[0]))
            continue;
        if (is_sum(node))
            routes->through[node->id] = cancelled_term(node);
        if (node_is(node, "Sub") && is_unscaled(routes->is_code, node->outputs[0]))
            routes->closed[node->id] |= INPUT(1);
        if (is_any_of(node, "Mul", "Div"))
            route_scaling(routes, node);
    }
    return routes;
}

// ---- Following them

const Value *straight_through(const Routes *routes, const Node *node) {
    return node->id < routes->node_count ? value_at(routes->through[node->id]) : NULL;
}

bool passes_gradient(const Routes *routes, const Node *node, size_t input) {
    const Value *value = node_input(node, input);
    if (!value || op_has(node, OP_SHAPE_ONLY) ||
        (node->def && input_in(input, node->def->fixed_inputs)) ||
        (node->id < routes->node_count && input_in(input, routes->closed[node->id])))
        return false;
    if (routes->is_code[value->id])
        return takes_codes(node, input);
    bool is_scale = value->producer && is_quantizer(value->producer);
    return !value->type.dtype || (is_float(value) && !is_scale);
}

// ---- As nodes

static void straight_through_gradient(Backward *b) {
    give_broadcast(b, 1, b->dy);
}

// Its result is input 0, and its gradient goes to input 1 if there is one.
static const OpDef op_StraightThrough = {
    AMPC_OP("StraightThrough", "Cd", "C"), .traits = OP_MOVES | OP_VIEW, .shape = shape_like_input,
    .gradient = straight_through_gradient, .fixed_inputs = INPUT(0)};

static Node *route_node(const Node *like, Node *previous) {
    Node *route = def_node_new(like->graph, previous, &op_StraightThrough, 1, 1);
    route->name = node_label(like);
    route->provenance = like->provenance;
    return route;
}

static void close_input(Node *node, size_t input) {
    Value *value = node_input(node, input);
    Node *route = route_node(node, node->previous);
    node_set_input(route, 0, value);
    node_set_output(route, 0, value_derived(node->graph, value, "detached", value->type));
    node_set_input(node, input, route->outputs[0]);
}

void lay_routes(Model *model, const Routes *routes) {
    FOR_NODES(node, model->graph) {
        if (node->id >= routes->node_count)
            continue;
        for (size_t i = 0; i < node->input_count; i++)
            if (input_in(i, routes->closed[node->id]) && node_input(node, i) &&
                !value_literal_behind(node_input(node, i)))
                close_input(node, i);
        Value *through = value_at(routes->through[node->id]);
        if (through) {
            Node *route = route_node(node, node);
            node_interpose(node, 0, route, "rounded");
            node_set_input(route, 1, through);
        }
    }
}

const Routes *laid_routes(Arena *arena, const Model *model) {
    return arena_copy(arena, &(Routes){find_codes(arena, model)}, 1, sizeof(Routes));
}

void remove_routes(Model *model) {
    FOR_NODES(node, model->graph)
        if (node->def == &op_StraightThrough) {
            value_replace_uses(node->outputs[0], node_input(node, 0));
            node_remove(node);
        }
}

bool hides_rounding(const Node *node) {
    return is_quantizer(node) || (node->def == &op_StraightThrough && node_input(node, 1));
}
