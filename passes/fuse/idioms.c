// Activations and normalisations as exporters spell them out. Each is found from its last node.
// Products are compared as lists of factors, so the order of multiplying does not matter.
#include <math.h>

#include "passes/fuse/fuse.h"

static bool rounds_to(double wanted, double written) {
    return fabs(written / wanted - 1) < 1e-5 ||
           written == half_to_float(HALF_FP16, half_from_double(HALF_FP16, wanted)) ||
           written == half_to_float(HALF_BF16, half_from_double(HALF_BF16, wanted));
}

// Whether the factors are a power of x times a constant, which the model may hold in a half type,
// and may divide by.
static bool is_monomial(Factors factors, double coefficient, const Value *x, size_t power) {
    if (factors.count != power)
        return false;
    for (size_t i = 0; i < power; i++)
        if (factors.items[i] != x)
            return false;
    return rounds_to(coefficient, factors.coefficient) ||
           rounds_to(1 / coefficient, (float)(1 / factors.coefficient));
}

// ---- Activations: x times a gate

// None if a constant has an axis, since x may be a scalar and an activation keeps its shape.
static Factors gate_factors(Value *value, const Node *user) {
    Factors factors = factors_of(value, user);
    return factors.has_axis ? (Factors){0} : factors;
}

// y, if the value is 1 + y; else null.
static Value *above_one(const Value *value, const Node *user) {
    const Node *add = made_only_by(value, "Add", user);
    for (size_t i = 0; add && i < 2; i++) {
        Factors term = gate_factors(operand_of(add, i), user);
        if (term.count == 0 && term.coefficient == 1)
            return operand_of(add, 1 - i);
    }
    return NULL;
}

// sqrt(2 / pi) * (x + 0.044715 x^3), perhaps with x taken out of the brackets.
static bool is_gelu_cubic(Value *value, const Value *x, const Node *user) {
    const double slope = sqrt(2 / M_PI), bend = 0.044715;
    Factors factors = gate_factors(value, user);
    if (factors.count < 1 || factors.count > 2 || !rounds_to(slope, factors.coefficient))
        return false;
    for (size_t i = 0; i < 2; i++) {
        const Node *add = factors.count == 1 ? made_only_by(factors.items[0], "Add", user) : NULL;
        if (add && operand_of(add, i) == x &&
            is_monomial(gate_factors(operand_of(add, 1 - i), user), bend, x, 3))
            return true;
        Value *square = factors.count == 2 && factors.items[i] == x
                            ? above_one(factors.items[1 - i], user)
                            : NULL;
        if (square && is_monomial(gate_factors(square, user), bend, x, 2))
            return true;
    }
    return false;
}

static Node *activation_instead(Node *old, const char *op_type, Value *x) {
    Node *node = node_instead(old, op_find("", op_type), 1);
    node_set_input(node, 0, x);
    take_over(node, old);
    return node;
}

static bool is_product(const Node *node) {
    return node_is(node, "Mul") || node_is(node, "Div");
}

Gelu gelu_ending_at(const Node *last) {
    Factors factors = is_product(last) ? gate_factors(last->outputs[0], last) : (Factors){0};
    for (size_t i = 0; i < 2 && factors.count == 2 && factors.coefficient == 0.5; i++) {
        Value *x = factors.items[i];
        const Value *curve = above_one(factors.items[1 - i], last);
        const Node *erf = made_only_by(curve, "Erf", last),
                   *tanh = made_only_by(curve, "Tanh", last);
        bool is_exact = erf && is_monomial(gate_factors(operand_of(erf, 0), last), M_SQRT1_2, x, 1);
        if (is_exact || (tanh && is_gelu_cubic(operand_of(tanh, 0), x, last)))
            return (Gelu){x, is_exact};
    }
    return (Gelu){0};
}

static bool fuse_swish(Node *last, Value *x, const Value *gate) {
    const Node *hard = made_only_by(gate, "HardSigmoid", last);
    if (hard && operand_of(hard, 0) == x && rounds_to(1.0 / 6, attr_float(hard, "alpha", 0.2f)) &&
        attr_float(hard, "beta", 0.5f) == 0.5f) {
        activation_instead(last, "HardSwish", x);
        return true;
    }
    const Node *sigmoid = made_only_by(gate, "Sigmoid", last);
    Factors argument = sigmoid ? gate_factors(operand_of(sigmoid, 0), last) : (Factors){0};
    if (argument.count != 1 || argument.items[0] != x)
        return false;
    attr_set_float(activation_instead(last, "Swish", x), "alpha", (float)argument.coefficient);
    return true;
}

static bool fuse_gated(Node *last) {
    Gelu gelu = gelu_ending_at(last);
    if (gelu.x) {
        attr_set_string(activation_instead(last, "Gelu", gelu.x), "approximate",
                        gelu.is_exact ? "none" : "tanh");
        return true;
    }
    Factors factors = gate_factors(last->outputs[0], last);
    for (size_t i = 0; i < 2 && factors.count == 2 && factors.coefficient == 1; i++)
        if (fuse_swish(last, factors.items[i], factors.items[1 - i]))
            return true;
    return false;
}

// ---- Normalisations: x / sqrt(mean(x^2) + epsilon), where x may have its mean taken off

// x, if the value is its mean along the last axis; else null.
static Value *averaged(const Value *value, const Node *user) {
    const Node *mean = made_by(value, "ReduceMean", user);
    Ints axes = mean_axes(mean);
    return axes.count == 1 && axes.items[0] == -1 && attr_int(mean, "keepdims", 1)
               ? operand_of(mean, 0)
               : NULL;
}

// x, if the value is x - mean(x); else null.
static Value *uncentered(const Value *value, const Node *user) {
    const Node *sub = made_by(value, "Sub", user);
    return sub && averaged(operand_of(sub, 1), user) == operand_of(sub, 0) ? operand_of(sub, 0)
                                                                           : NULL;
}

static bool is_mean_square(const Value *value, const Value *x, const Node *user) {
    Value *square = averaged(value, user);
    Factors factors = square ? factors_of(square, user) : (Factors){0};
    if (factors.count != 2 || factors.coefficient != 1 || factors.items[0] != factors.items[1])
        return false;
    // Some exporters subtract the mean twice over.
    return factors.items[0] == x ||
           (uncentered(x, user) && uncentered(x, user) == uncentered(factors.items[0], user));
}

static Norm norm_in_quotient(const Node *last, Value *x, const Value *divisor) {
    const Node *root = made_only_by(divisor, "Sqrt", last);
    const Node *add = root ? made_only_by(operand_of(root, 0), "Add", last) : NULL;
    float epsilon;
    for (size_t i = 0; add && i < 2; i++)
        if (scalar_of(operand_of(add, i), &epsilon) &&
            is_mean_square(operand_of(add, 1 - i), x, last)) {
            Value *source = uncentered(x, last);
            return (Norm){source ? source : x, source != NULL, epsilon};
        }
    return (Norm){0};
}

// y, if the value is 1 / y; else null.
static Value *inverted(const Value *value, const Node *user) {
    const Node *reciprocal = made_only_by(value, "Reciprocal", user),
               *div = made_only_by(value, "Div", user);
    if (div && is_scalar(operand_of(div, 0), 1))
        return operand_of(div, 1);
    return reciprocal ? operand_of(reciprocal, 0) : NULL;
}

Norm norm_ending_at(const Node *last) {
    if (node_is(last, "Div"))
        return norm_in_quotient(last, operand_of(last, 0), operand_of(last, 1));
    Norm norm = {0};
    for (size_t i = 0; i < 2 && !norm.x && node_is(last, "Mul"); i++)
        norm = norm_in_quotient(last, operand_of(last, i), inverted(operand_of(last, 1 - i), last));
    return norm;
}

static bool fuse_norm(Node *last) {
    Norm found = norm_ending_at(last);
    if (!found.x)
        return false;
    Node *norm = node_instead(last, &op_FusedNorm, 1);
    node_set_input(norm, 0, found.x);
    attr_set_int(norm, "centers", found.centers);
    attr_set_float(norm, "epsilon", found.epsilon);
    take_over(norm, last);
    return true;
}

static bool is_row(const Value *value) {
    const Literal *literal = has_mixed_floats(value) ? weight_behind(value) : NULL;
    return literal && literal->rank == 1 && literal->count > 1;
}

// Takes a Mul or an Add by a vector into the normalisation before it, as its input `role`.
static bool fuse_parameter(Node *last, const Value *operand, Value *parameter, size_t role) {
    Node *norm = made_only_by(operand, op_FusedNorm.name, last);
    if (!norm || norm->input_count != role || !is_row(parameter))
        return false;
    Node *fused = extension_of(norm, last);
    node_set_input(fused, role, parameter);
    take_over(fused, last);
    return true;
}

void fuse_norm_operator(Node *node) {
    if (node_is(node, "InstanceNormalization") || node_is(node, "GroupNormalization"))
        make_channel_norm(node);
    if (!node_is(node, "LayerNormalization") && !node_is(node, "RMSNormalization"))
        return;
    const Value *scale = operand_of(node, 1), *bias = operand_of(node, 2);
    if (attr_int(node, "axis", -1) != -1 || node_output(node, 1) || node_output(node, 2) ||
        !has_mixed_floats(node_input(node, 0)) || !is_row(scale) || (bias && !is_row(bias)))
        return;
    Node *norm = node_instead(node, &op_FusedNorm, node->input_count);
    for (size_t i = 0; i < node->input_count; i++)
        node_set_input(norm, i, operand_of(node, i));
    attr_set_int(norm, "centers", node_is(node, "LayerNormalization"));
    attr_set_float(norm, "epsilon", attr_float(node, "epsilon", 1e-5f));
    take_over(norm, node);
}

void fuse_idiom(Node *node) {
    if (is_product(node) && (fuse_gated(node) || fuse_norm(node)))
        return;
    size_t role = node_is(node, "Mul") ? 1 : node_is(node, "Add") ? 2 : 0;
    Value *a = operand_of(node, 0), *b = operand_of(node, 1);
    if (role && !fuse_parameter(node, a, b, role))
        fuse_parameter(node, b, a, role);
}
