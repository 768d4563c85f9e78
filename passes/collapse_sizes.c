// Exporters spell a shape such as [x.size(0), -1, 4 * x.size(2)] with a dozen nodes, which the
// runtime would plan again for each new length. This pass works out what such lists hold, in terms
// of sizes.
//
// Needs: a folded model.
// Leaves: one Sizes node, or a constant, for each list that it has worked out, and dead code.
#include "ir/edit.h"
#include "ops/build.h"
#include "ops/constant.h"
#include "ops/movement/sizes.h"
#include "passes/passes.h"

// size * times / over, or without a value just `times`. Those two stay small, so it is never
// negative.
typedef struct {
    Value *of;
    int64_t axis, times, over;
} Term;
enum { LARGEST_FACTOR = 1 << 16 };

// The elements of a scalar or a vector, of int64 or bool.
typedef struct {
    bool is_scalar;
    int64_t count;
    Term terms[MAX_RANK];
} List;

typedef struct {
    Arena *arena;
    const List **lists; // by value id; null where it is unknown
} Solver;

static Term number(int64_t value) {
    return (Term){.times = value, .over = 1};
}

static const List *list_of_literal(Arena *arena, const Literal *literal) {
    if (!literal || literal->rank > 1 || literal->count > MAX_RANK || literal->sparse_values ||
        !dtype_in(literal->dtype, ONLY(DTYPE_I64) | ONLY(DTYPE_BOOL)))
        return NULL;
    Tensor tensor = {TENSOR_DENSE, literal->dtype, SHAPE(literal->count),
                     (void *)literal_elements(arena, literal)};
    List *list = NEW(arena, List);
    *list = (List){literal->rank == 0, literal->count};
    for (int64_t i = 0; i < list->count; i++)
        list->terms[i] = number(tensor_int(&tensor, i));
    return list;
}

static const List *input_list(const Solver *solver, const Node *node, size_t i) {
    const Value *value = node_input(node, i);
    return constant_of(value) ? list_of_literal(solver->arena, constant_of(value))
           : value            ? solver->lists[value->id]
                              : NULL;
}

static bool is_one_of(const List *list, int64_t first, int64_t second) {
    return list && !list->is_scalar && list->count == 1 && !list->terms[0].of &&
           (list->terms[0].times == first || list->terms[0].times == second);
}

// ---- The rules. Each returns whether it has worked the result out.

static bool gather(const Solver *solver, const Node *node, List *result) {
    const Node *shape = node_input(node, 0)->producer;
    const List *data = input_list(solver, node, 0), *indices = input_list(solver, node, 1);
    bool is_shape = shape && node_is(shape, "Shape") && shape->attributes.count == 0;
    if (!indices || attr_int(node, "axis", 0) != 0 || (data ? data->is_scalar : !is_shape))
        return false;
    *result = *indices;
    for (Term *term = result->terms; term < result->terms + result->count; term++) {
        int64_t i = term->times;
        if (term->of || (data && (i < -data->count || i >= data->count)))
            return false;
        *term =
            data ? data->terms[i < 0 ? i + data->count : i] : (Term){node_input(shape, 0), i, 1, 1};
    }
    return true;
}

static bool concatenate(const Solver *solver, const Node *node, List *result) {
    for (size_t i = 0; i < node->input_count; i++) {
        const List *piece = input_list(solver, node, i);
        if (!piece || piece->is_scalar || result->count + piece->count > MAX_RANK)
            return false;
        memcpy(result->terms + result->count, piece->terms, (size_t)piece->count * sizeof(Term));
        result->count += piece->count;
    }
    return attr_int(node, "axis", 1) == 0 || attr_int(node, "axis", 1) == -1;
}

static bool scale(Term *term, Term factor, bool divides) {
    if (factor.of || factor.times < -LARGEST_FACTOR || factor.times > LARGEST_FACTOR ||
        term->times < -LARGEST_FACTOR || term->times > LARGEST_FACTOR ||
        ((divides || term->of) && factor.times < 1) || term->over > (divides ? LARGEST_FACTOR : 1))
        return false;
    if (divides && term->of)
        term->over *= factor.times;
    else
        term->times = divides ? term->times / factor.times : term->times * factor.times;
    return !term->of || term->times <= LARGEST_FACTOR;
}

static bool combine(const Node *node, const Term *x, Term *y) {
    int varying = x[1].of != NULL;
    if (node_is(node, "Where")) {
        *y = x[x[0].times ? 1 : 2];
        return !x[0].of;
    }
    if (node_is(node, "Equal")) { // exporters test for the -1 of Tensor.expand()
        *y = number(!x[varying].of && x[0].times == x[1].times);
        return !x[!varying].of && (!x[varying].of || x[!varying].times < 0);
    }
    int first = node_is(node, "Mul") && varying;
    *y = x[first];
    return scale(y, x[!first], node_is(node, "Div"));
}

static bool elementwise(const Solver *solver, const Node *node, List *result) {
    const List *operands[3] = {0};
    *result = (List){true, 1};
    for (size_t i = 0; i < node->input_count; i++) {
        const List *operand = operands[i] = input_list(solver, node, i);
        if (!operand ||
            (operand->count != 1 && result->count != 1 && operand->count != result->count))
            return false;
        result->is_scalar &= operand->is_scalar;
        result->count = operand->count != 1 ? operand->count : result->count;
    }
    for (int64_t k = 0; k < result->count; k++) {
        Term x[3] = {0};
        for (size_t i = 0; i < node->input_count; i++)
            x[i] = operands[i]->terms[operands[i]->count == 1 ? 0 : k];
        if (!combine(node, x, &result->terms[k]))
            return false;
    }
    return true;
}

static bool fill(const Solver *solver, const Node *node, const List *shape, List *result) {
    const List *element = list_of_literal(solver->arena, attr_tensor(node, "value"));
    int64_t count = shape->terms[0].times;
    if (!element || element->count != 1 || !is_one_of(shape, count, count) || count < 0 ||
        count > MAX_RANK)
        return false;
    for (*result = (List){0}; result->count < count; result->count++)
        result->terms[result->count] = element->terms[0];
    return true;
}

static bool work_out(const Solver *solver, const Node *node, List *result) {
    if (node_is(node, "Gather"))
        return gather(solver, node, result);
    if (node_is(node, "Concat"))
        return concatenate(solver, node, result);
    if (node_is(node, "Mul") || node_is(node, "Div") || node_is(node, "Equal") ||
        node_is(node, "Where"))
        return elementwise(solver, node, result);
    const List *x = input_list(solver, node, 0), *setting = input_list(solver, node, 1);
    if (!x)
        return false;
    if (node_is(node, "ConstantOfShape"))
        return fill(solver, node, x, result);
    if (node_is(node, "Shape")) {
        *result = (List){false, !x->is_scalar, {number(x->count)}};
        return node->attributes.count == 0;
    }
    *result = *x;
    if (node_is(node, "Cast") || node_is(node, "Identity"))
        return node_input(node, 0)->type.dtype == node->outputs[0]->type.dtype;
    result->is_scalar = node_is(node, "Squeeze");
    if (node_is(node, "Reshape"))
        return is_one_of(setting, -1, -1);
    return is_one_of(setting, 0, -1) &&
           (result->is_scalar ? !x->is_scalar && x->count == 1
                              : node_is(node, "Unsqueeze") && x->is_scalar);
}

// ---- The pass

static void replace(Node *node, const List *list) {
    Node *sizes = def_node_new(node->graph, node, &op_Sizes, 0, 1);
    int64_t terms[MAX_RANK][SIZE_FIELDS];
    for (int64_t i = 0; i < list->count; i++) {
        Term term = list->terms[i];
        size_t input = 0;
        while (input < sizes->input_count && node_input(sizes, input) != term.of)
            input++;
        if (term.of)
            node_set_input(sizes, input, term.of);
        const int64_t fields[] = {term.of ? (int64_t)input : -1, term.axis, term.times, term.over};
        memcpy(terms[i], fields, sizeof fields);
    }
    attr_set_ints(sizes, "terms", (const int64_t *)terms, (size_t)list->count * SIZE_FIELDS);
    attr_set_int(sizes, "is_scalar", list->is_scalar);
    sizes->name = node_label(node);
    sizes->provenance = node->provenance;
    sizes->mixes_floats = true;
    node_set_output(sizes, 0, node->outputs[0]);
    node_remove(node);
}

void pass_collapse_sizes(Model *model) {
    Arena *scratch = scratch_arena();
    Solver solver = {scratch, NEW_ARRAY(scratch, const List *, model->value_count)};
    uint32_t first_new_node = model->node_count;
    FOR_ALL_NODES(node, model->graph) {
        const Value *result = node->output_count == 1 ? node->outputs[0] : NULL;
        List list = {0};
        if (node->id >= first_new_node || !result || !node->def || op_has(node, OP_UNREAD) ||
            !dtype_in(result->type.dtype, ONLY(DTYPE_I64) | ONLY(DTYPE_BOOL)) ||
            !work_out(&solver, node, &list))
            continue;
        solver.lists[result->id] = arena_copy(scratch, &list, 1, sizeof list);
        if (result->type.dtype == DTYPE_I64)
            replace(node, &list);
    }
    arena_free(scratch);
}
