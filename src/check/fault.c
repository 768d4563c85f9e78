// Half-precision models overflow and flush in many harmless places, so the search goes backward
// from the outputs that fail, through tensors that are wrong. The first of those is the symptom. It
// is at fault itself if it made its error; if it only amplified one, the damage lies just before.
#include "check/fault.h"

#include <math.h>

// A change of this many rounding errors is more than rounding.
enum { BEYOND_ROUNDING = 4 };
// A node amplifies if its error is this many times its inputs'.
enum { AMPLIFIED = 4 };
// How many tensors before an amplifier are searched for damage.
enum { NEARBY = 32 };

typedef VEC(const Value *) ValueList;

typedef struct {
    Arena *arena;
    const Trace *trace;
    double tolerance, rounding_error;
    bool *is_seen; // by value id, for sources_of(), which leaves it clear
} Inquiry;

static const TensorTrace *trace_of(const Inquiry *inquiry, const Value *value) {
    return &inquiry->trace->tensors[value->id];
}

static double error_of(const Inquiry *inquiry, const Value *value) {
    const TensorTrace *trace = trace_of(inquiry, value);
    return trace->overflowed ? INFINITY : difference_error(&trace->total);
}

static bool is_known(const Inquiry *inquiry, const Value *value) {
    return trace_of(inquiry, value)->has_reference || trace_of(inquiry, value)->overflowed;
}

static void add_inputs(Arena *arena, ValueList *list, const Node *node, bool *is_seen) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Value *input = node_input(node, i);
        if (input && !is_seen[input->id]) {
            is_seen[input->id] = true;
            PUSH(arena, *list, input);
        }
    }
}

// A node with subgraphs also reads their results, and their inputs come from both.
static void add_operands(Arena *arena, ValueList *list, const Value *value, bool *is_seen) {
    const Node *node = value->is_input ? value->graph->owner : value->producer;
    if (!node || op_has(node, OP_SHAPE_ONLY))
        return;
    add_inputs(arena, list, node, is_seen);
    for (const Graph *graph = NULL; (graph = node_subgraph_after(node, graph));)
        add_inputs(arena, list, graph->results, is_seen);
}

// The nearest tensors before this one that could be compared.
static ValueList sources_of(const Inquiry *inquiry, const Value *value) {
    Arena *scratch = scratch_arena();
    bool *is_seen = inquiry->is_seen;
    ValueList pending = {0}, known = {0};
    add_operands(scratch, &pending, value, is_seen);
    for (size_t i = 0; i < pending.count; i++)
        if (is_known(inquiry, pending.items[i]))
            PUSH(inquiry->arena, known, pending.items[i]);
        else
            add_operands(scratch, &pending, pending.items[i], is_seen);
    for (size_t i = 0; i < pending.count; i++)
        is_seen[pending.items[i]->id] = false;
    arena_free(scratch);
    return known;
}

static const Value *worst_of(const Inquiry *inquiry, ValueList values) {
    const Value *worst = NULL;
    for (size_t i = 0; i < values.count; i++)
        if (!worst || error_of(inquiry, values.items[i]) > error_of(inquiry, worst))
            worst = values.items[i];
    return worst;
}

static bool makes_its_error(const TensorTrace *trace) {
    double made = difference_error(&trace->made), inherited = difference_error(&trace->inherited);
    return made > 0 && made >= inherited && !(isinf(inherited) && !trace->overflowed);
}

// The outputs that fail or, if the run did, all that had gone wrong by then.
static ValueList first_suspects(const Inquiry *inquiry) {
    const Graph *graph = inquiry->trace->mixed->graph;
    ValueList all = {0};
    for (size_t i = 0; !inquiry->trace->failure && i < graph->results->input_count; i++) {
        const Value *output = node_input(graph->results, i);
        const Value *known =
            is_known(inquiry, output) ? output : worst_of(inquiry, sources_of(inquiry, output));
        double own = inquiry->trace->tolerances[i];
        if (known && (own <= inquiry->tolerance || error_of(inquiry, known) > own))
            PUSH(inquiry->arena, all, known);
    }
    if (inquiry->trace->failure)
        FOR_ALL_NODES(node, graph)
            if (node_output(node, 0))
                PUSH(inquiry->arena, all, node->outputs[0]);
    // A large tensor's error is an estimate, which may fall just short of what the output showed.
    const Value *worst = worst_of(inquiry, all);
    ValueList wrong = {0};
    for (size_t i = 0; i < all.count; i++)
        if (error_of(inquiry, all.items[i]) > (all.items[i] == worst ? 0 : inquiry->tolerance))
            PUSH(inquiry->arena, wrong, all.items[i]);
    return wrong;
}

static const Value *find_symptom(const Inquiry *inquiry) {
    ValueList wrong = first_suspects(inquiry);
    bool *is_seen = NEW_ARRAY(inquiry->arena, bool, inquiry->trace->mixed->value_count);
    const Value *first = NULL;
    for (size_t i = 0; i < wrong.count; i++) {
        const TensorTrace *trace = trace_of(inquiry, wrong.items[i]);
        if (!first || trace->order < trace_of(inquiry, first)->order)
            first = wrong.items[i];
        if (makes_its_error(trace) && difference_error(&trace->inherited) <= inquiry->tolerance)
            continue;
        ValueList sources = sources_of(inquiry, wrong.items[i]);
        const Value *worst = worst_of(inquiry, sources);
        for (size_t j = 0; j < sources.count; j++) {
            double error = error_of(inquiry, sources.items[j]);
            if (error > inquiry->tolerance && AMPLIFIED * error >= error_of(inquiry, worst) &&
                !is_seen[sources.items[j]->id]) {
                is_seen[sources.items[j]->id] = true;
                PUSH(inquiry->arena, wrong, sources.items[j]);
            }
        }
    }
    return first;
}

// One flushed element is enough to explain a NaN. Any other error takes more.
static FaultKind damage_in(const Inquiry *inquiry, const TensorTrace *trace, bool explains_nan) {
    double beyond = BEYOND_ROUNDING * inquiry->rounding_error;
    if (trace->constant.error > beyond && difference_error(&trace->made) > 0)
        return FAULT_CONSTANT;
    if (trace->overflowed)
        return FAULT_OVERFLOW;
    bool is_lossy = trace->subnormal && (difference_error(&trace->made) > beyond ||
                                         trace->subnormal * 20 > trace->made.count);
    return is_lossy || (explains_nan && trace->flushed) ? FAULT_FLUSH : FAULT_DRIFT;
}

static bool is_layer(const Value *value) {
    return value->producer && op_class(value->producer) == CLASS_ALLOW;
}

// The gravest kind, and of that the nearest. It does not look past a layer, which mixes its inputs
// too well to pass on a stray element.
static void find_damage_before(const Inquiry *inquiry, Fault *fault) {
    bool is_nan = trace_of(inquiry, fault->symptom)->total.non_finite > 0;
    ValueList nearby = {0};
    PUSH(inquiry->arena, nearby, fault->symptom);
    for (size_t i = 0; i < MIN(nearby.count, NEARBY); i++) {
        const Value *value = nearby.items[i];
        FaultKind kind = damage_in(inquiry, trace_of(inquiry, value), is_nan);
        if (kind < fault->kind && (i > 0 || kind == FAULT_CONSTANT)) {
            fault->kind = kind;
            fault->value = value;
        }
        ValueList sources = is_layer(value) ? (ValueList){0} : sources_of(inquiry, value);
        for (size_t j = 0; j < sources.count; j++)
            PUSH(inquiry->arena, nearby, sources.items[j]);
    }
}

static const Value *find_origin(const Inquiry *inquiry, const Value *value) {
    while (!makes_its_error(trace_of(inquiry, value))) {
        const Value *source = worst_of(inquiry, sources_of(inquiry, value));
        // A loop's values lead in a circle.
        if (!source || error_of(inquiry, source) == 0 ||
            trace_of(inquiry, source)->order >= trace_of(inquiry, value)->order)
            break;
        value = source;
    }
    return value;
}

Fault find_fault(const Trace *trace, DType half, double tolerance) {
    Inquiry inquiry = {scratch_arena(), trace, tolerance, half_limits(half).rounding_error};
    inquiry.is_seen = NEW_ARRAY(inquiry.arena, bool, trace->mixed->value_count);
    const Value *symptom = find_symptom(&inquiry);
    Fault fault = {FAULT_DRIFT, symptom, symptom};
    const Value *input = symptom ? worst_of(&inquiry, sources_of(&inquiry, symptom)) : NULL;
    fault.input_error = input ? error_of(&inquiry, input) : 0;
    if (symptom && makes_its_error(trace_of(&inquiry, symptom))) {
        fault.kind = damage_in(&inquiry, trace_of(&inquiry, symptom), false);
    } else if (input && error_of(&inquiry, symptom) >= AMPLIFIED * fault.input_error) {
        find_damage_before(&inquiry, &fault);
        if (fault.kind == FAULT_DRIFT)
            fault.origin = find_origin(&inquiry, input);
    }
    arena_free(inquiry.arena);
    return fault;
}

static const Node *name_within(const Trace *trace, const Value *value, int steps) {
    const Node *node = value->producer, *own = node ? trace->matching.nodes[node->id] : NULL;
    if (own && *own->name)
        return own;
    bool is_added = !node || !*node->name || op_has(node, OP_CONVERTS);
    const Node *first = NULL;
    for (const Use *use = is_added && steps > 0 ? value->uses : NULL; use; use = use->next) {
        const Value *result = op_has(use->node, OP_SHAPE_ONLY) ? NULL : node_output(use->node, 0);
        const Node *reader = result ? name_within(trace, result, steps - 1) : NULL;
        if (reader && (!first || reader->id < first->id))
            first = reader;
    }
    return first;
}

const Node *node_to_name(const Trace *trace, const Value *value) {
    enum { LONGEST_ADDITION = 4 };
    return name_within(trace, value, LONGEST_ADDITION);
}
