// Terms of mixed sign add up to the root of their number, and terms of one sign to the number
// itself, which over the pixels of an image passes what fp16 holds. Such a sum stays in fp32, and
// so does what follows it until it is made small again. Lengths are not known here, so all count as
// long.
#include "ops/constant.h"
#include "passes/precision/steps.h"
#include "passes/precision/target.h"

typedef struct {
    const Plan *plan;
    bool *is_non_negative; // both by value id
    const char **sums;     // the sum that the value holds, in words; null if none
} Sums;

static bool is_non_negative(const Sums *sums, const Value *value) {
    return value && (sums->is_non_negative[value->id] || value->type.dtype == DTYPE_BOOL ||
                     scalar_behind(value) >= 0);
}

static bool multiplies(const Node *node) {
    return node_is(node, "Mul") || node_is(node, "MatMul") || node_is(node, "Gemm") ||
           (node_is(node, "Einsum") && node->input_count == 2 && node_input(node, 0) &&
            node_input(node, 1));
}

// For a product of matrices, that is one by its own transpose, which has them on the diagonal.
static bool makes_squares(const Node *node) {
    const Value *a = node_input(node, 0), *b = node_input(node, 1);
    if (node_is(node, "Mul"))
        return a == b;
    bool transposes = a != b || node_is(node, "Einsum") ||
                      attr_int(node, "transA", 0) != attr_int(node, "transB", 0);
    return transposes && before_rearranging(a) == before_rearranging(b);
}

static bool keeps_sign(const Sums *sums, const Node *node) {
    const Value *a = node_input(node, 0), *b = node_input(node, 1);
    if (node->def->is_never_negative || (multiplies(node) && makes_squares(node)))
        return true;
    if (multiplies(node) || node_is(node, "Add") || node_is(node, "Div"))
        return is_non_negative(sums, a) && is_non_negative(sums, b);
    if (node_is(node, "Pow"))
        return scalar_behind(b) == 2 || is_non_negative(sums, a);
    bool passes_on = op_has(node, OP_REARRANGES | OP_CONVERTS | OP_REDUCES) || node->def->is_sum;
    return passes_on && is_non_negative(sums, a);
}

static bool shrinks(const Node *node) {
    bool scales_down = node_is(node, "Mul") && (scalar_behind(node_input(node, 0)) < 1 ||
                                                scalar_behind(node_input(node, 1)) < 1);
    return scales_down || node->def->divisor_inputs || op_has(node, OP_SATURATES) ||
           node_is(node, "Sqrt") || node_is(node, "Clip");
}

static void visit(const Sums *sums, const Node *node) {
    uint32_t result = node->outputs[0]->id;
    const char *sum = NULL;
    sums->is_non_negative[result] = keeps_sign(sums, node);
    bool adds_up = node->def->is_sum || (multiplies(node) && op_class(node) == CLASS_ALLOW);
    if (adds_up && sums->is_non_negative[result])
        sum = node_detail(sums->plan, node);
    bool normalizes = target_allows(sums->plan, node);
    bool follows = normalizes || (op_class(node) == CLASS_FOLLOW && !op_has(node, OP_SHAPE_ONLY));
    for (size_t i = 0; follows && !sum && i < node->input_count; i++)
        sum = node_input(node, i) ? sums->sums[node_input(node, i)->id] : NULL;
    if (!sum)
        return;
    protect_node(sums->plan, node, CAUSE_LONG_SUM, sum);
    if (!shrinks(node) && (adds_up || !normalizes) && node->outputs[0]->type.dtype == DTYPE_F32)
        sums->sums[result] = sum;
}

void protect_long_sums(Plan *plan) {
    if (plan->policy.half != DTYPE_F16)
        return;
    Arena *scratch = scratch_arena();
    uint32_t values = plan->model->value_count;
    Sums sums = {plan, NEW_ARRAY(scratch, bool, values), NEW_ARRAY(scratch, const char *, values)};
    FOR_ALL_NODES(node, plan->model->graph)
        if (node->def && !node->def->channels && node_output(node, 0))
            visit(&sums, node);
    arena_free(scratch);
}
