// Products and convolutions into which onnxruntime's optimiser has fused their neighbours.
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"

// ---- FusedMatMul

// `moves_batch` takes the first axis to the place before the last, and then `swaps` trades those
// two. Einsum needs no rank for that, but a weight that a Transpose moves is read as it lies.
static Value *factor(Expansion *e, Value *x, bool swaps, bool moves_batch) {
    static const char *const EQUATIONS[2][2] = {{NULL, "i...j->...ij"},
                                                {"...ij->...ji", "i...j->...ji"}};
    const Literal *weight = weight_behind(x);
    if (!swaps && !moves_batch)
        return x;
    if (weight && weight->rank <= 2)
        return swaps ? PART(e, "Transpose", x) : x;
    Value *moved = PART(e, "Einsum", x);
    attr_set_string(moved->producer, "equation", EQUATIONS[swaps][moves_batch]);
    return moved;
}

static void expand_matmul(Expansion *e) {
    const Node *node = e->node;
    Value *a = factor(e, e->x[0], attr_int(node, "transA", 0), attr_int(node, "transBatchA", 0));
    Value *b = factor(e, e->x[1], attr_int(node, "transB", 0), attr_int(node, "transBatchB", 0));
    float alpha = attr_float(node, "alpha", 1);
    // The sums are scaled before they are rounded, and may fit half only then.
    DType dtype = alpha != 1 && dtype_in(e->dtype, HALVES) ? DTYPE_F32 : e->dtype;
    e->y[0] = PART(e, "MatMul", part_cast(e, a, dtype), part_cast(e, b, dtype));
    if (alpha != 1)
        e->y[0] = PART(e, "Mul", e->y[0], part_scalar(e, dtype, alpha));
}

const OpDef op_contrib_FusedMatMul = {CONTRIB_OP("FusedMatMul"), .precision = CLASS_ALLOW,
                                      .factor_inputs = INPUT(0) | INPUT(1),
                                      .expand = expand_matmul};

// ---- With an activation

typedef struct {
    const char *op_type;
    const char *parameters[2]; // the attributes that FusedConv lists the values of
} Activation;

static const Activation ACTIVATIONS[] = {
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"Identity"},
    {"LeakyRelu", {"alpha"}},
    {"Relu"},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

static const Activation *activation_of(const Node *node) {
    for (size_t i = 0; i < COUNT_OF(ACTIVATIONS); i++)
        if (same(ACTIVATIONS[i].op_type, attr_string(node, "activation", "Identity")))
            return &ACTIVATIONS[i];
    return NULL;
}

static const char *lacks_activation(const Node *node) {
    return activation_of(node) ? NULL : "this activation";
}

// FusedGemm has an attribute for each.
static const float *parameter(const Node *node, const char *name, size_t i) {
    Floats listed = attr_floats(node, "activation_params");
    if (i < listed.count)
        return &listed.items[i];
    const char *own = arena_format(node->graph->model->arena, "activation_%s", name);
    return attr_find(node, own) ? attr_find(node, own)->floats : NULL;
}

static Value *activated(Expansion *e, Value *x) {
    const Activation *activation = activation_of(e->node);
    Value *y = PART(e, activation->op_type, x);
    for (size_t i = 0; i < 2 && activation->parameters[i]; i++) {
        const float *setting = parameter(e->node, activation->parameters[i], i);
        if (setting && node_is(y->producer, "Clip"))
            node_set_input(y->producer, 1 + i, part_scalar(e, e->dtype, *setting));
        else if (setting)
            with_float(y, activation->parameters[i], *setting);
    }
    return y;
}

static void expand_conv(Expansion *e) {
    Value *sums = with_like_attributes(e, PART(e, "Conv", e->x[0], e->x[1], e->x[2]));
    e->y[0] = activated(e, part_plus(e, sums, e->x[3]));
}

const OpDef op_contrib_FusedConv = {CONTRIB_OP("FusedConv"), .precision = CLASS_ALLOW,
                                    .bias_inputs = INPUT(2) | INPUT(3), .expand = expand_conv,
                                    .lacks = lacks_activation};

static void expand_gemm(Expansion *e) {
    e->y[0] = activated(e, with_like_attributes(e, PART(e, "Gemm", e->x[0], e->x[1], e->x[2])));
}

const OpDef op_contrib_FusedGemm = {CONTRIB_OP("FusedGemm"), .precision = CLASS_ALLOW,
                                    .bias_inputs = INPUT(2), .expand = expand_gemm,
                                    .lacks = lacks_activation};
