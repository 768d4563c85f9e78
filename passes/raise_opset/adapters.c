// Every change of form or meaning in a standard operator since opset 7. Versions that only add
// types, optional inputs, or attributes whose defaults keep the old meaning need no adapter.
#include <float.h>

#include "ir/schema.h"
#include "ops/build.h"
#include "passes/raise_opset/raise.h"

// ---- Attributes that became inputs

// An empty list means the same as none, unless the input is required.
static void ints_to_input(Node *node, const char *name, size_t input, bool is_required) {
    Ints ints = attr_ints(node, name);
    if (ints.count || is_required)
        node_set_input(node, input,
                       constant_before(node, name, DTYPE_I64, 1, ints.count, ints.items));
    attr_remove(node, name);
}

static void int_to_input(Node *node, const char *name, size_t input, size_t rank, int64_t absent) {
    int64_t number = attr_int(node, name, absent);
    node_set_input(node, input, constant_before(node, name, DTYPE_I64, rank, 1, &number));
    attr_remove(node, name);
}

static void axes_to_input(Node *node) {
    ints_to_input(node, "axes", 1, node_is(node, "Unsqueeze"));
}

static void slice_10(Node *node) {
    ints_to_input(node, "starts", 1, true);
    ints_to_input(node, "ends", 2, true);
    ints_to_input(node, "axes", 3, false);
}

static void top_k_10(Node *node) {
    int_to_input(node, "k", 1, 1, 0);
}

static void pad_11(const Raise *raise, Node *node) {
    ints_to_input(node, "pads", 1, true);
    float value = attr_float(node, "value", 0);
    if (value != 0)
        node_set_input(node, 2, scalar_before(raise, node, "value", value));
    attr_remove(node, "value");
}

// An omitted limit used to be fp32's, and now is that of the input's type.
static void limit_to_input(const Raise *raise, Node *node, const char *name, size_t input,
                           float absent) {
    float limit = attr_float(node, name, absent);
    if (limit != absent || node_input(node, 0)->type.dtype == DTYPE_F64)
        node_set_input(node, input, scalar_before(raise, node, name, limit));
    attr_remove(node, name);
}

static void clip_11(const Raise *raise, Node *node) {
    limit_to_input(raise, node, "min", 1, -FLT_MAX);
    limit_to_input(raise, node, "max", 2, FLT_MAX);
}

static void dropout_12(Node *node) {
    float ratio = attr_float(node, "ratio", 0.5f);
    if (ratio != 0.5f)
        node_set_input(node, 1, constant_before(node, "ratio", DTYPE_F32, 0, 1, &ratio));
    attr_remove(node, "ratio");
}

static void split_13(Node *node) {
    ints_to_input(node, "split", 1, false);
}

static void dft_20(Node *node) {
    int_to_input(node, "axis", 2, 0, 1);
}

// ---- New names and defaults

static void scatter_11(Node *node) {
    node->op_type = "ScatterElements";
}

static void roi_align_16(Node *node) {
    attr_set_string(node, "coordinate_transformation_mode", "output_half_pixel");
}

static void split_18(Node *node) {
    const Literal *sizes = fixed_literal(node_input(node, 1));
    if (node_input(node, 1) && !(sizes && sizes->count == 0))
        return;
    replace_input(node, 1, NULL);
    attr_set_int(node, "num_outputs", (int64_t)node->output_count);
}

// The default is the same, but ONNX's checker does not find it in these versions.
static void spell_out_axes(Node *node) {
    if (!attr_find(node, "axes"))
        attr_set_ints(node, "axes", (const int64_t[]){0, 2, 3}, 3);
}

static void grid_sample_20(Node *node) {
    const char *mode = attr_string(node, "mode", "");
    if (same(mode, "bilinear") || same(mode, "bicubic"))
        attr_set_string(node, "mode", mode + strlen("bi"));
}

// The coefficients were fixed, and are not the new defaults.
static void hamming_window_29(Node *node) {
    attr_set_float(node, "alpha", 25.0f / 46);
    attr_set_float(node, "beta", 21.0f / 46);
}

// ---- Types that are no longer taken

static void cast_input(Node *node, size_t i, DType dtype) {
    Node *cast = cast_new(node->graph, node->previous, node_input(node, i), dtype);
    node_set_input(node, i, cast->outputs[0]);
}

// For the result, and the inputs that share its type.
static void compute_in(const Raise *raise, Node *node, DType dtype, size_t inputs) {
    cast_output_back(raise, node, 0, dtype, node_input(node, 0));
    for (size_t i = 0; i < inputs; i++)
        cast_input(node, i, dtype);
}

// The mask had the type of the data, and is now boolean.
static void dropout_10(const Raise *raise, Node *node) {
    Value *mask = node_output(node, 1);
    if (mask && mask->uses)
        cast_output_back(raise, node, 1, DTYPE_BOOL, node_input(node, 0));
    else if (mask)
        mask->type = tensor_type(DTYPE_BOOL);
}

static void erf_13(const Raise *raise, Node *node) {
    if (dtype_in(node_input(node, 0)->type.dtype, INTEGERS))
        compute_in(raise, node, DTYPE_F32, 1);
}

// ReduceLogSumExp gives about the largest element, for which fp32 has too few digits.
static void reduce_log_sum_28(const Raise *raise, Node *node) {
    if (dtype_in(node_input(node, 0)->type.dtype, INTEGERS))
        compute_in(raise, node, DTYPE_F64, 1);
}

// The data must now have the type of the scale, which was always fp32.
static void quantize_linear_19(Node *node) {
    if (node_input(node, 0)->type.dtype == DTYPE_I32)
        cast_input(node, 0, DTYPE_F32);
}

// ---- New meanings

static void flatten_around(const Raise *raise, Node *node, int64_t axis) {
    restore_shape_after(raise, node);
    Node *flatten = insert_before(node, "Flatten", "input", node_input(node, 0), NULL);
    attr_set_int(flatten, "axis", axis);
    node_set_input(node, 0, flatten->outputs[0]);
}

static void reshape_input(Node *node, size_t i, const int64_t *dims, size_t rank) {
    Value *shape = constant_before(node, "dims", DTYPE_I64, 1, rank, dims);
    Node *reshape = insert_before(node, "Reshape", "input", node_input(node, i), shape);
    node_set_input(node, i, reshape->outputs[0]);
}

static int rank_of(const Raise *raise, const Value *value) {
    return value->id < raise->ranked_values ? raise->ranks[value->id] : -1;
}

// These acted on all axes from `axis` on, taken together, and now act on that axis alone.
static void softmax_13(const Raise *raise, Node *node) {
    int64_t axis = attr_int(node, "axis", 1);
    int rank = MAX(rank_of(raise, node_input(node, 0)), rank_of(raise, node->outputs[0]));
    bool is_last = axis == -1 || (rank > 0 && axis == rank - 1);
    if (!is_last)
        flatten_around(raise, node, axis);
    attr_set_int(node, "axis", -1);
}

static bool has_more_outputs(const Node *node, size_t first) {
    for (size_t i = first; i < node->output_count; i++)
        if (node->outputs[i])
            return true;
    return false;
}

// With spatial=0, each element of a sample has its own statistics, as if it were a channel.
static void batch_normalization_9(const Raise *raise, Node *node) {
    bool is_spatial = attr_int(node, "spatial", 1) != 0;
    attr_remove(node, "spatial");
    if (is_spatial || rank_of(raise, node_input(node, 1)) == 1)
        return;
    if (has_more_outputs(node, 1))
        fail_to_express(node, "training with spatial=0");
    flatten_around(raise, node, 1);
    for (size_t i = 1; i < node->input_count; i++)
        reshape_input(node, i, (const int64_t[]){-1}, 1);
}

// Asking for more than one output used to be what selected training.
static void batch_normalization_14(Node *node) {
    bool is_training = has_more_outputs(node, 1);
    size_t kept = is_training ? 3 : 1;
    for (size_t i = kept; i < node->output_count; i++) {
        if (node->outputs[i] && node->outputs[i]->uses)
            fail_to_express(node, "the saved mean and variance");
        node_set_output(node, i, NULL);
    }
    for (size_t i = 1; i < kept; i++)
        if (!node_output(node, i))
            node_set_output(node, i,
                            value_derived(node->graph, node->outputs[0], "running",
                                          node_input(node, 2 + i)->type));
    node->output_count = kept;
    if (is_training)
        attr_set_int(node, "training_mode", 1);
}

// Version 18 has a scale and a bias per group, so it is InstanceNormalization with the groups as
// channels. ONNX has withdrawn it, so it goes at the first step, whichever that is.
static void group_normalization_18(const Raise *raise, Node *node) {
    int64_t groups = attr_int(node, "num_groups", 0);
    if (groups < 1)
        fail("attribute 'num_groups' must be positive");
    restore_shape_after(raise, node);
    reshape_input(node, 0, (const int64_t[]){0, groups, -1}, 3);
    attr_remove(node, "num_groups");
    node->op_type = "InstanceNormalization";
    Type type = node_input(node, 0)->type;
    const Schema *schema = schema_find("", node->op_type, raise->target);
    if (type.dtype && !variable_allows(&schema->variables[0], type))
        compute_in(raise, node, DTYPE_F32, node->input_count);
}

// The heads may no longer be counted where the shape tells them, as PyTorch's exporter does.
static void attention_25(const Raise *raise, Node *node) {
    for (size_t i = 0; i <= 3; i++)
        if (rank_of(raise, i < 3 ? node_input(node, i) : node_output(node, 0)) == 4) {
            attr_remove(node, "q_num_heads");
            attr_remove(node, "kv_num_heads");
        }
}

static const struct {
    const char *op_type;
    int version;
    Adapter *plain;
    InformedAdapter *informed;
    int last_version; // for one that applies at each step up to this
} CHANGES[] = {
    {"Attention", 25, .informed = attention_25},
    {"BatchNormalization", 9, .informed = batch_normalization_9},
    {"BatchNormalization", 14, batch_normalization_14},
    {"Clip", 11, .informed = clip_11},
    {"DFT", 20, dft_20},
    {"Dropout", 10, .informed = dropout_10},
    {"Dropout", 12, dropout_12},
    {"Erf", 13, .informed = erf_13},
    {"GridSample", 20, grid_sample_20},
    {"GroupNormalization", 19, .informed = group_normalization_18, .last_version = 21},
    {"HammingWindow", 29, hamming_window_29},
    {"Hardmax", 13, .informed = softmax_13},
    {"LogSoftmax", 13, .informed = softmax_13},
    {"MeanVarianceNormalization", 10, spell_out_axes, .last_version = 28},
    {"Pad", 11, .informed = pad_11},
    {"QuantizeLinear", 19, quantize_linear_19},
    {"ReduceL1", 18, axes_to_input},
    {"ReduceL2", 18, axes_to_input},
    {"ReduceLogSum", 18, axes_to_input},
    {"ReduceLogSum", 28, .informed = reduce_log_sum_28},
    {"ReduceLogSumExp", 18, axes_to_input},
    {"ReduceLogSumExp", 28, .informed = reduce_log_sum_28},
    {"ReduceMax", 18, axes_to_input},
    {"ReduceMean", 18, axes_to_input},
    {"ReduceMin", 18, axes_to_input},
    {"ReduceProd", 18, axes_to_input},
    {"ReduceSum", 13, axes_to_input},
    {"ReduceSumSquare", 18, axes_to_input},
    {"Resize", 11, resize_11},
    {"Resize", 13, resize_13},
    {"RoiAlign", 16, roi_align_16},
    {"Scan", 9, scan_9},
    {"Scatter", 11, scatter_11},
    {"Slice", 10, slice_10},
    {"Softmax", 13, .informed = softmax_13},
    {"Split", 13, split_13},
    {"Split", 18, split_18},
    {"Squeeze", 13, axes_to_input},
    {"TopK", 10, top_k_10},
    {"Unsqueeze", 13, axes_to_input},
    {"Upsample", 9, upsample_9},
    {"Upsample", 10, upsample_10},
};

void adapt_node(const Raise *raise, Node *node, int64_t version) {
    for (size_t i = 0; i < COUNT_OF(CHANGES); i++) {
        int first = CHANGES[i].version, last = MAX(first, CHANGES[i].last_version);
        if (version < first || version > last || !same(CHANGES[i].op_type, node->op_type))
            continue;
        Subject subject;
        subject_open_node(&subject, node);
        if (CHANGES[i].plain)
            CHANGES[i].plain(node);
        else
            CHANGES[i].informed(raise, node);
        subject_close(&subject);
        return;
    }
}
