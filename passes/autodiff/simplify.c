// Rewrites the forward pass so that it and its gradient take fewer passes over memory.
//
// Needs: a folded graph whose precisions are settled, and whose parameters are inputs.
// Leaves: the same results, up to where a bias is rounded. What a rule or a protection put in fp32
// stays there.
#include "ir/edit.h"
#include "ops/backward/rules.h"
#include "ops/build.h"
#include "passes/autodiff/steps.h"
#include "passes/fuse/fuse.h"

static Node *producer_if(const Value *value, bool (*test)(const Node *)) {
    return value && value->producer && test(value->producer) ? value->producer : NULL;
}

static void bypass(Node *node, Value *replacement) {
    value_replace_uses(node->outputs[0], replacement);
    node_remove(node);
}

// The outer value that a branch only gives another shape; else null.
static Value *viewed_in(const Node *node, const char *branch) {
    Value *value = node_input(attr_graph(node, branch)->results, 0);
    while (value->graph != node->graph && value->producer && op_has(value->producer, OP_VIEW))
        value = node_input(value->producer, 0);
    return value->graph == node->graph && value->type.container == CONTAINER_TENSOR ? value : NULL;
}

// PyTorch's squeeze is an If where the size is unknown. It stays to give the shape.
static void unbranch_view(Draft *draft, Node *node) {
    Value *source =
        node_is(node, "If") && node->output_count == 1 ? viewed_in(node, "then_branch") : NULL;
    if (!source || source != viewed_in(node, "else_branch"))
        return;
    Value *result = node->outputs[0];
    Node *shape = op_node_new(node->graph, node, "Shape", 1, 1);
    Node *reshape = op_node_new(node->graph, shape, "Reshape", 2, 1);
    node_set_output(node, 0, value_derived(node->graph, result, "branched", result->type));
    node_set_input(shape, 0, node->outputs[0]);
    node_set_output(shape, 0, value_derived(node->graph, result, "shape", tensor_type(DTYPE_I64)));
    node_set_input(reshape, 0, source);
    node_set_input(reshape, 1, shape->outputs[0]);
    attr_set_int(reshape, "allowzero", 1);
    node_set_output(reshape, 0, result);
    inherit_after(draft, node, shape->id, *descent_of(draft, node));
}

static void drop_copy(Draft *draft, Node *node) {
    (void)draft;
    bool is_idle = node_is(node, "Dropout") && is_dropout_off(node) && !node_output(node, 1);
    if (is_idle || node_is(node, "Identity"))
        bypass(node, node_input(node, 0));
}

// ---- Spelled-out activations and normalisations. A Cast inside one keeps it as it is.

static void join_idiom(Draft *draft, Node *node) {
    uint32_t first_id = draft->model->node_count;
    Descent descent = *descent_of(draft, node);
    if (node_output(node, 0) && dtype_in(node->outputs[0]->type.dtype, ONLY(DTYPE_F32) | HALVES))
        fuse_idiom(node);
    inherit_after(draft, node, first_id, descent);
}

// fuse_idiom() takes in only a scale and a shift that are constants.
static void absorb_affine(Draft *draft, Node *node) {
    size_t role = node_is(node, "Mul") ? 1 : node_is(node, "Add") ? 2 : 0;
    for (size_t i = 0; role && i < 2; i++) {
        Node *norm = made_only_by(node_input(node, i), op_FusedNorm.name, node);
        Value *vector = node_input(node, 1 - i);
        const Shape *shape = known_shape(draft, vector);
        if (norm && norm->input_count == role && shape && shape->rank == 1 && !vector->producer) {
            node_set_input(norm, role, vector);
            descent_of(draft, norm)->is_exact |= descent_of(draft, node)->is_exact;
            bypass(node, norm->outputs[0]);
            return;
        }
    }
}

// PyTorch writes Where(IsNaN(w), 0, w) after attention's Softmax, for queries that see no key.
static void absorb_nan_guard(Draft *draft, Node *where) {
    (void)draft;
    Node *softmax =
        node_is(where, "Where") ? made_by(node_input(where, 2), "Softmax", where) : NULL;
    const Node *test = softmax ? node_input(where, 0)->producer : NULL;
    if (!test || !node_is(test, "IsNaN") || node_input(test, 0) != softmax->outputs[0] ||
        !is_scalar(node_input(where, 1), 0) || reader_count(softmax->outputs[0]) != 2 ||
        reader_count(test->outputs[0]) != 1)
        return;
    redefine_node(softmax, &op_LineSoftmax);
    attr_set_int(softmax, "zeroes_nan", 1);
    bypass(where, softmax->outputs[0]);
}

// ---- Casts

static bool may_change_type(Draft *draft, const Node *node) {
    return node && op_has(node, OP_REARRANGES) && !node_is(node, "Expand") &&
           !node_is(node, "Tile") && !descent_of(draft, node)->is_exact;
}

// Makes the node read `operand`, and casts its result to what it was.
static void cast_after(Draft *draft, Node *node, Value *operand) {
    Value *result = node->outputs[0];
    Descent descent = *descent_of(
        draft, is_widening(node_input(node, 0)->producer) ? node_input(node, 0)->producer : node);
    node_set_input(node, 0, operand);
    node_set_output(
        node, 0,
        value_derived(node->graph, result, dtype_name(operand->type.dtype), operand->type));
    Node *cast = cast_new(node->graph, node, node->outputs[0], result->type.dtype);
    node_set_output(cast, 0, result);
    *descent_of(draft, cast) = descent;
}

// Elements are rearranged as halves. But rows are picked from a table before they are rounded.
static void postpone_cast(Draft *draft, Node *node) {
    Value *input = node_input(node, 0);
    if ((may_change_type(draft, node) && producer_if(input, is_widening)) ||
        (node_is(node, "Gather") && producer_if(input, is_narrowing) && known_shape(draft, input)))
        cast_after(draft, node, node_input(input->producer, 0));
}

static void hasten_cast(Draft *draft, Node *cast) {
    while (is_narrowing(cast)) {
        Value *wide = node_input(cast, 0), *half = cast->outputs[0];
        Node *mover = wide->producer;
        if (!may_change_type(draft, mover) || !is_read_only_by(wide, cast))
            return;
        Descent descent = *descent_of(draft, cast);
        node_remove(cast);
        cast = cast_new(mover->graph, mover->previous, node_input(mover, 0), half->type.dtype);
        *descent_of(draft, cast) = descent;
        node_set_input(mover, 0, cast->outputs[0]);
        node_set_output(mover, 0, half);
        value_replace_uses(wide, half);
    }
}

// ---- Products

static bool is_linear(const Node *node) {
    return node->def == &op_Linear;
}

static bool turns_matrix(const Draft *draft, const Node *node) {
    const Shape *shape =
        node && node_is(node, "Transpose") ? known_shape(draft, node_input(node, 0)) : NULL;
    if (!shape || shape->rank != 2)
        return false;
    Ints order = attr_ints(node, "perm");
    return order.count == 0 || (order.count == 2 && order.items[0] == 1 && order.items[1] == 0);
}

// Whether the value is a vector with an element for each of the product's columns.
static bool fits_as_bias(const Draft *draft, const Node *product, const Value *value) {
    const Shape *weights = known_shape(draft, node_input(product, 1)),
                *bias = known_shape(draft, value);
    return weights && bias && weights->rank == 2 &&
           shape_equal(bias, &SHAPE(weights->dims[!attr_int(product, "transB", 0)]));
}

static void make_linear(Draft *draft, Node *node) {
    bool is_gemm = node_is(node, "Gemm");
    if ((!is_gemm && !node_is(node, "MatMul")) ||
        !dtype_in(node->outputs[0]->type.dtype, ONLY(DTYPE_F32) | HALVES))
        return;
    Value *bias = node_input(node, 2);
    if (!is_gemm)
        node->attributes.count = 0;
    if (attr_float(node, "alpha", 1) != 1 || attr_float(node, "beta", 1) != 1 ||
        (bias && !fits_as_bias(draft, node, bias)))
        return;
    redefine_node(node, &op_Linear);
    if (bias)
        node_set_input(node, 2, behind_copies(bias));
    const Node *transpose = node_input(node, 1)->producer;
    if (turns_matrix(draft, transpose)) {
        node_set_input(node, 1, node_input(transpose, 0));
        attr_set_int(node, "transB", !attr_int(node, "transB", 0));
    }
}

static void absorb_bias(Draft *draft, Node *add) {
    for (size_t i = 0; i < 2 && node_is(add, "Add") && !descent_of(draft, add)->is_exact; i++) {
        Value *sums = node_input(add, i), *bias = node_input(add, 1 - i);
        Node *cast = producer_if(sums, is_widening);
        Node *product = producer_if(cast ? node_input(cast, 0) : sums, is_linear);
        if (!product || node_input(product, 2) || !fits_as_bias(draft, product, bias) ||
            !is_read_only_by(sums, add) || (cast && !is_read_only_by(product->outputs[0], cast)))
            continue;
        node_set_input(product, 2, behind_copies(bias));
        bypass(add, sums);
        return;
    }
}

void simplify_for_training(Draft *draft) {
    static void (*const STEPS[])(Draft *, Node *) = {
        drop_copy,   unbranch_view, join_idiom,  absorb_affine, absorb_nan_guard,
        hasten_cast, make_linear,   absorb_bias, postpone_cast};
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        FOR_NODES(node, draft->model->graph)
            STEPS[i](draft, node);
        pass_remove_dead_code(draft->model);
    }
}
