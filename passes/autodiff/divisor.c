// Finds what a model's own loss divides its sum over the rows by, so that batches can be weighted
// to give the loss of one large batch.
//
// Needs: a typed graph at the newest opset, whose weights are inputs and whose last node is the
// objective.
// Leaves: the count as the objective's target, and 0 in place of a mean of nothing.
#include <math.h>

#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "passes/autodiff/steps.h"

// How a value would change if the batch were joined with another.
typedef enum {
    FIXED,   // not at all
    ROWS,    // it would have more elements
    SHAPE,   // it is the shape of such a value
    SHARES,  // rows that are divided by a count already
    INVERSE, // a fixed number over a count
    TOTAL,   // the two would add up
    GUARDED, // a total with a lower bound, or with an epsilon added
    MEAN,    // a total over a count
    MIXED,   // in some other way
} Kind;

typedef struct {
    Kind kind;
    // A total is `scale` times the divisor of its count. The others that have one are over that.
    Value *count; // null for 1
    Divisor divisor;
    double scale;    // NaN if it is unknown
    bool is_single;  // it is seen to be one number
    bool is_mixed;   // since the last layer, it has met something that may be of the whole batch
    bool is_trained; // a gradient reaches a weight through it
    bool is_picked;  // the data decide how many elements it has
} Form;

typedef struct {
    Form *forms; // by value id, for the values that the pass began with
    int64_t fixed_batch;
} Tracer;

static const Divisor BY_ROWS = {.counts_rows = true};

static Form form_at(const Tracer *tracer, const Node *node, size_t i) {
    return node_input(node, i) ? tracer->forms[node_input(node, i)->id] : (Form){FIXED};
}

static bool is_whole(Form form) {
    return form.kind >= SHARES;
}

static bool is_float(const Value *value) {
    return value && dtype_in(value->type.dtype, FLOATS);
}

static Form as_kind(Form form, Kind kind) {
    form.kind = kind;
    return form;
}

// ---- Counts

static bool have_same_attributes(const Node *a, const Node *b) {
    bool are_same = a->attributes.count == b->attributes.count;
    for (size_t i = 0; are_same && i < a->attributes.count; i++) {
        const Attribute *ours = &a->attributes.items[i], *theirs = attr_find(b, ours->name);
        are_same = theirs && (ours->kind == ATTR_INT || ours->kind == ATTR_INTS) &&
                   theirs->kind == ours->kind && theirs->count == ours->count &&
                   !memcmp(ours->ints, theirs->ints, ours->count * sizeof *ours->ints);
    }
    return are_same;
}

// `budget` bounds the comparisons.
static bool are_alike(const Value *a, const Value *b, int *budget) {
    if (a == b || !a || !b || --*budget < 0)
        return a == b;
    if (value_literal(a) && value_literal(b))
        return scalar_behind(a) == scalar_behind(b);
    const Node *ours = a->producer, *theirs = b->producer;
    bool are_same = ours && theirs && ours->def && ours->def == theirs->def &&
                    ours->outputs[0] == a && theirs->outputs[0] == b && !op_has(ours, OP_RANDOM) &&
                    ours->input_count == theirs->input_count && have_same_attributes(ours, theirs);
    for (size_t i = 0; are_same && i < ours->input_count; i++)
        are_same = are_alike(node_input(ours, i), node_input(theirs, i), budget);
    return are_same;
}

static bool have_one_divisor(Form a, Form b) {
    return a.divisor.counts_rows == b.divisor.counts_rows && a.divisor.least == b.divisor.least &&
           a.divisor.added == b.divisor.added && are_alike(a.count, b.count, &(int){256});
}

static Value *is_zero(Expansion *e, Value *value) {
    return PART(e, "Equal", value, part_scalar(e, value->type.dtype, 0));
}

// The labels that are not ignored, each with its class's weight.
static Value *count_labels(Expansion *e, const Node *loss) {
    Value *labels = node_input(loss, 1), *terms = part_scalar(e, DTYPE_F32, 1);
    const Attribute *ignored = attr_of_kind(loss, "ignore_index", ATTR_INT);
    Value *is_ignored = PART(e, "Equal", part_cast(e, labels, DTYPE_I64),
                             part_constant(e, DTYPE_I64, (Shape){0},
                                           &(int64_t){ignored ? ignored->ints[0] : INT64_MIN}));
    if (node_input(loss, 2))
        terms = PART(e, "Gather", part_cast(e, node_input(loss, 2), DTYPE_F32),
                     PART(e, "Where", is_ignored, part_scalar(e, labels->type.dtype, 0), labels));
    terms = PART(e, "Where", is_ignored, part_scalar(e, DTYPE_F32, 0), terms);
    return with_int(PART(e, "ReduceSum", terms), "keepdims", 0);
}

// Counts the terms of a node that takes their mean, and makes its result 0 if there are none.
static Form counted_mean(Node *node, Form form) {
    Expansion *e = lasting_parts_for(node->next);
    form.kind = MEAN;
    form.count =
        node_is(node, "ReduceMean") ? PART(e, "Size", node_input(node, 0)) : count_labels(e, node);
    form.divisor = (Divisor){0};
    Value *is_empty = is_zero(e, form.count);
    Value *zero = part_scalar(e, node->outputs[0]->type.dtype, 0);
    keep_parts(e);
    Node *guard = op_node_new(node->graph, e->node->previous, "Where", 3, 1);
    guard->provenance = node->provenance;
    node_set_input(guard, 2, node_interpose(node, 0, guard, "unguarded"));
    node_set_input(guard, 0, is_empty);
    node_set_input(guard, 1, zero);
    return form;
}

// 0 / 0 becomes 0 / 1, in the gradient too.
static void guard_division(Node *node, bool has_fixed_numerator) {
    size_t i = node->input_count - 1;
    Expansion *e = lasting_parts_for(node);
    Value *divisor = node_input(node, i), *is_empty = is_zero(e, divisor);
    if (!has_fixed_numerator)
        is_empty = PART(e, "And", is_empty, is_zero(e, node_input(node, 0)));
    node_set_input(node, i,
                   PART(e, "Where", is_empty, part_scalar(e, divisor->type.dtype, 1), divisor));
    keep_parts(e);
}

// ---- Rules. Each gets what any node would give, and returns that unless it knows better.

static Form default_form(const Tracer *tracer, const Node *node) {
    bool has_graph = node_subgraph_after(node, NULL), has_rows = has_graph, has_other = false;
    bool has_whole = false, has_weight = false;
    Form form = {.scale = 1, .is_single = op_has(node, OP_ELEMENTWISE), .is_trained = has_graph};
    for (size_t i = 0; i < node->input_count; i++) {
        Form x = form_at(tracer, node, i);
        bool is_operand = is_float(node_input(node, i)) || op_has(node, OP_ELEMENTWISE);
        has_rows |= x.kind == ROWS || x.kind == SHARES;
        has_other |= x.kind != FIXED;
        has_whole |= is_operand && is_whole(x);
        has_weight |= is_float(node_input(node, i)) && x.kind == FIXED;
        form.is_single &= x.is_single || !node_input(node, i);
        form.is_mixed |= is_operand && x.is_mixed;
        form.is_trained |= is_float(node_input(node, i)) && x.is_trained;
        form.is_picked |= x.is_picked;
    }
    form.is_picked |= node_is(node, "NonZero") || node_is(node, "Compress");
    form.is_mixed |= has_whole || has_graph;
    // A layer's result is taken for rows, whatever the network does with its axes before that.
    bool is_layer = has_weight && has_other && node->def && node->def->precision == CLASS_ALLOW;
    form.is_mixed &= !is_layer;
    form.kind = has_rows || is_layer ? ROWS : has_whole ? MIXED : has_other ? ROWS : FIXED;
    return form;
}

static Form total_of(Value *value, Form form) {
    form.kind = TOTAL;
    form.count = value;
    form.divisor = (Divisor){0};
    form.scale = 1;
    return form;
}

static Form number_of_rows(const Node *node, Form x) {
    Form form = total_of(node->outputs[0], (Form){.is_single = true, .is_picked = x.is_picked});
    form.divisor.counts_rows = !x.is_picked; // for as long as it is only scaled
    return form;
}

// Any axis but the first may yet be the batch's.
static const Form OTHER_SIZE = {FIXED, .scale = 1, .is_single = true, .is_mixed = true};

static Form size_form(const Node *node, Form x) {
    if (x.kind == FIXED)
        return (Form){FIXED, .is_single = node_is(node, "Size")};
    if (attr_int(node, "start", 0) != 0)
        return OTHER_SIZE;
    if (node_is(node, "Size") || attr_int(node, "end", 0) == 1)
        return number_of_rows(node, x);
    return (Form){SHAPE, .is_picked = x.is_picked};
}

static Form part_of_shape(const Node *node, Form shape, Form otherwise) {
    if (node_is(node, "ReduceProd"))
        return number_of_rows(node, shape);
    float first = scalar_behind(node_input(node, 1));
    if ((!node_is(node, "Gather") && !node_is(node, "Slice")) || isnan(first))
        return otherwise;
    if (first != 0)
        return OTHER_SIZE;
    return node_is(node, "Gather") || scalar_behind(node_input(node, 2)) == 1
               ? number_of_rows(node, shape)
               : shape;
}

static bool reduces_everything(const Node *node) {
    const Literal *axes = node_input(node, 1) ? value_literal_behind(node_input(node, 1)) : NULL;
    return (!node_input(node, 1) || (axes && axes->count == 0)) &&
           !attr_int(node, "noop_with_empty_axes", 0);
}

static bool reduces_first_axis(const Node *node) {
    const Literal *axes = node_input(node, 1) ? value_literal_behind(node_input(node, 1)) : NULL;
    bool is_plain = axes && axes->dtype == DTYPE_I64 && !axes->sparse_values;
    for (int64_t i = 0; is_plain && i < MIN(axes->count, MAX_RANK); i++) {
        int64_t axis = 0;
        literal_read(axes, i, 1, &axis);
        if (axis == 0)
            return true;
    }
    return reduces_everything(node);
}

static Form reduced_whole(const Node *node, Form x, Form otherwise) {
    bool is_sum = !node_is(node, "ReduceMean"), is_linear = !is_sum || node_is(node, "ReduceSum");
    bool stays = x.is_single || (x.kind == TOTAL && is_sum) || (x.kind == MEAN && !x.count);
    if (!is_linear || !stays)
        return otherwise;
    if (!x.is_single && x.kind == TOTAL)
        x = total_of(node->outputs[0], x);
    x.is_single |= reduces_everything(node);
    return x;
}

static Form reduced(Node *node, Form x, Form form) {
    form.is_single = reduces_everything(node);
    if (x.kind == SHARES && node_is(node, "ReduceSum")) {
        x.is_single = form.is_single;
        return as_kind(x, reduces_first_axis(node) ? MEAN : SHARES);
    }
    if (is_whole(x) && x.kind != SHARES)
        return reduced_whole(node, x, form);
    if (x.kind == FIXED || !reduces_first_axis(node))
        return form;
    if (x.kind == ROWS && node->def->is_sum)
        return total_of(node->outputs[0], form);
    if (x.kind != ROWS || !node_is(node, "ReduceMean"))
        return as_kind(form, MIXED);
    form.divisor = BY_ROWS;
    return x.is_picked && form.is_single ? counted_mean(node, form) : as_kind(form, MEAN);
}

static Form classification_loss(Node *node, Form form) {
    const char *reduction = attr_string(node, "reduction", "mean");
    if (same(reduction, "none") || form.kind == FIXED)
        return form;
    form.is_single = true;
    if (same(reduction, "sum"))
        return total_of(node->outputs[0], form);
    if (node_input(node, 2) || attr_find(node, "ignore_index") || form.is_picked)
        return counted_mean(node, form);
    form.divisor = BY_ROWS;
    return as_kind(form, MEAN);
}

// `x` with the flags of a result that it went into.
static Form carried(Form x, Form other, Form result) {
    x.is_single = result.is_single;
    x.is_trained = result.is_trained;
    x.is_picked = result.is_picked;
    x.is_mixed |= other.is_mixed && x.kind != MEAN;
    return x;
}

// An exporter makes a constant of a fixed batch's size, so that a mean looks like a scaled sum.
static Form scaled(const Tracer *tracer, Form x, double factor) {
    x.scale *= factor;
    double batches = 1 / fabs(factor) / (double)MAX(tracer->fixed_batch, 1);
    if (x.kind != TOTAL || !tracer->fixed_batch || batches < 0.5 ||
        !(fabs(batches - round(batches)) < 1e-4 * batches))
        return x;
    x.count = NULL;
    x.divisor = BY_ROWS;
    return as_kind(x, MEAN);
}

static Form over_count(Node *node, Form x, Form count, Form result) {
    // By the kind of the numerator.
    static const Kind QUOTIENTS[MIXED + 1] = {[FIXED] = INVERSE, [ROWS] = SHARES, [TOTAL] = MEAN};
    bool are_means = x.kind == MEAN && !x.count && count.kind == MEAN && !count.count;
    Kind kind = are_means                                      ? MEAN
                : count.kind == TOTAL || count.kind == GUARDED ? QUOTIENTS[x.kind]
                                                               : FIXED;
    if (kind == FIXED || count.is_trained || !is_float(node->outputs[0]) ||
        (kind != MEAN && !count.is_single))
        return result;
    x = carried(x, (Form){0}, result);
    x.is_mixed = false;
    x.divisor = count.divisor;
    x.count = are_means ? node_input(node, 1) : count.divisor.counts_rows ? NULL : count.count;
    if (x.count && loss_divisor(&x.divisor, 0) == 0)
        guard_division(node, kind == INVERSE);
    return as_kind(x, kind);
}

static Form product(const Tracer *tracer, Form x, Form other, const Value *factor, Form result) {
    if (other.kind == FIXED && is_whole(x))
        return scaled(tracer, carried(x, other, result), scalar_behind(factor));
    if (other.kind == ROWS && (x.kind == INVERSE || x.kind == SHARES))
        return as_kind(carried(x, other, result), SHARES);
    if (other.kind == TOTAL && x.kind == INVERSE)
        return as_kind(carried(x, other, result), MEAN);
    return result;
}

// A total with a constant added, or with a constant for its lower bound.
static Form guarded(const Node *node, Form x, size_t input, Form result) {
    if (x.kind == TOTAL)
        x = total_of(node_input(node, input), x);
    double amount = scalar_behind(node_input(node, !input)) / x.scale;
    if (!(x.scale > 0 && amount >= 0))
        return result;
    if (node_is(node, "Add"))
        x.divisor.added += amount;
    else
        x.divisor.least = fmax(x.divisor.least, amount - x.divisor.added);
    return as_kind(x, GUARDED);
}

static Form summed(const Node *node, Form a, Form b, Form result) {
    if (a.kind == MEAN && b.kind == FIXED) // such as a penalty on the weights
        return carried(a, b, result);
    if (a.kind == TOTAL && b.kind == TOTAL)
        return total_of(node->outputs[0], carried(a, b, result));
    if (a.kind != b.kind || (a.kind != MEAN && a.kind != SHARES) || !have_one_divisor(a, b))
        return result;
    a.is_mixed |= b.is_mixed;
    return carried(a, b, result);
}

static Form of_two(const Tracer *tracer, Node *node, Form result) {
    Form first = form_at(tracer, node, 0), second = form_at(tracer, node, 1);
    if (node_is(node, "Div") && second.kind == FIXED && is_whole(first))
        return scaled(tracer, carried(first, second, result),
                      1 / (double)scalar_behind(node_input(node, 1)));
    if (node_is(node, "Div"))
        return over_count(node, first, second, result);
    // The operand that tells more comes first.
    bool swaps = !node_is(node, "Clip") &&
                 (!is_whole(first) || (first.kind == TOTAL && second.kind == INVERSE));
    Form a = swaps ? second : first, b = swaps ? first : second;
    if (node_is(node, "Mul"))
        return product(tracer, a, b, node_input(node, !swaps), result);
    bool is_bound = node_is(node, "Max") || node_is(node, "Clip");
    if ((a.kind == TOTAL || a.kind == GUARDED) && b.kind == FIXED &&
        (is_bound || node_is(node, "Add")))
        return guarded(node, a, swaps, result);
    return node_is(node, "Add") || node_is(node, "Sub") ? summed(node, a, b, result) : result;
}

// A mean that is replaced by a constant where it has no terms.
static Form chosen(const Tracer *tracer, const Node *node, Form result) {
    Form a = form_at(tracer, node, 1), b = form_at(tracer, node, 2);
    Form mean = a.kind == FIXED ? b : a;
    bool is_guard = (a.kind == FIXED || b.kind == FIXED) && form_at(tracer, node, 0).kind != ROWS;
    return mean.kind == MEAN && is_guard ? mean : result;
}

static Form trace(const Tracer *tracer, Node *node) {
    Form x = form_at(tracer, node, 0), form = default_form(tracer, node);
    if (node_is(node, "Shape") || node_is(node, "Size"))
        return size_form(node, x);
    if (op_has(node, OP_VIEW | OP_CONVERTS) || node_is(node, "Transpose")) {
        x.is_trained &= is_float(node->outputs[0]);
        return x;
    }
    if (node_is(node, "Neg"))
        return scaled(&(Tracer){0}, x, -1);
    if (x.kind == SHAPE)
        return part_of_shape(node, x, form);
    if (node_is(node, "SoftmaxCrossEntropyLoss") || node_is(node, "NegativeLogLikelihoodLoss"))
        return classification_loss(node, form);
    if (op_has(node, OP_REDUCES) && !strncmp(node->op_type, "Reduce", strlen("Reduce")))
        return reduced(node, x, form);
    if (node_is(node, "Reciprocal"))
        return over_count(node, (Form){FIXED}, x, form);
    if (node_is(node, "Where"))
        return chosen(tracer, node, form);
    return node_input(node, 1) && !node_input(node, 2) ? of_two(tracer, node, form) : form;
}

// ---- The pass

static Form constant_form(const Value *value) {
    const Literal *literal = value->trained ? value->trained : value_literal(value);
    return (Form){FIXED, .scale = 1, .is_single = literal && literal->count == 1,
                  .is_trained = value->trained};
}

// A scalar holds for all rows, and so does a table.
static Form input_form(const Declaration *input, int64_t fixed_batch) {
    int64_t size = input->rank > 0 ? input->dims[0].size : -1;
    bool is_shared = input->rank == 0 || (size >= 0 && size != fixed_batch);
    return (Form){is_shared ? FIXED : ROWS, .scale = 1, .is_single = input->rank == 0};
}

static Form loss_form(const TrainingDraft *draft, Arena *arena) {
    Graph *graph = draft->model->graph;
    uint32_t values = draft->model->value_count, first_new_node = draft->model->node_count;
    Tracer tracer = {NEW_ARRAY(arena, Form, values), draft->training->fixed_batch};
    for (size_t i = 0; i < graph->initializers.count; i++)
        tracer.forms[graph->initializers.items[i]->id] =
            constant_form(graph->initializers.items[i]);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        tracer.forms[input->value->id] = i < draft->result->data_count
                                             ? input_form(input, tracer.fixed_batch)
                                             : constant_form(input->value);
    }
    for (Node *node = graph->first; node != draft->objective; node = node->next) {
        Value *result = node_output(node, 0);
        if (node->id >= first_new_node)
            continue;
        for (size_t k = 0; k < node->output_count; k++)
            if (node->outputs[k])
                tracer.forms[node->outputs[k]->id] = default_form(&tracer, node);
        if (result)
            tracer.forms[result->id] =
                node_is(node, "Constant") ? constant_form(result) : trace(&tracer, node);
    }
    return form_at(&tracer, draft->objective, OBJECTIVE_PREDICTION);
}

void find_divisor(TrainingDraft *draft, bool is_declared_one) {
    Arena *scratch = scratch_arena();
    Form loss = loss_form(draft, scratch);
    arena_free(scratch);
    Divisor *divisor = &draft->training->divisor;
    bool is_single = loss.is_single || is_declared_one;
    if (loss.kind == MEAN && loss.count && is_single) {
        *divisor = loss.divisor;
        node_set_input(draft->objective, OBJECTIVE_TARGET, loss.count);
    } else if (loss.kind == TOTAL && is_single && !loss.is_mixed) {
        // The sum over one row is its mean too, and exporters drop a division by 1.
        bool has_one_row = draft->training->fixed_batch == 1;
        *divisor = (Divisor){.counts_rows = has_one_row, .is_none = !has_one_row};
    } else {
        bool is_mean = loss.kind == MEAN
                           ? !loss.count
                           : loss.kind == ROWS && (!is_single || draft->training->fixed_batch == 1);
        *divisor = (Divisor){.counts_rows = true, .is_guess = !is_mean || loss.is_mixed};
    }
}
