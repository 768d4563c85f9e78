// Batch, instance and group normalisation. The elements that share a mean make a set: a channel of
// the whole batch, or some channels of one sample. With the channels first, a thread brings a set
// into its cache and does all its passes there. With the channels last, each pass takes all sets.
#include <math.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/backward/rules.h"
#include "ops/build.h"
#include "ops/floats.h"
#include "ops/fused/columns.h"
#include "ops/fused/fused.h"
#include "ops/layers/expect.h"
#include "ops/layers/window.h"

enum { IN_X, IN_SCALE, IN_BIAS, IN_MEAN, IN_VARIANCE };
enum { OUT_MEAN = 1, OUT_VARIANCE, OUT_SAVED };
enum { GRAD_SAVED = 2, GRAD_DY };

typedef struct {
    float mean, factor;
} Saved;

// The tensor is [rows, columns, plane], where a column is a channel of all samples or of one.
typedef struct {
    const OpCall *call;
    int64_t channels, rows, columns, plane;
    int64_t set_columns;
    bool measures; // else the running statistics are used
    bool is_backward;
    const float *scale, *bias;
    Saved *saved;          // by set
    double *variances;     // by set
    float *dscale, *dbias; // by column
} Norm;

static const OpDef *standard_form(const Node *node) {
    return op_find("", attr_string(node, "form", ""));
}

void make_channel_norm(Node *node) {
    attr_set_string(node, "form", node->op_type);
    attr_remove(node, "channels_last"); // a stray
    redefine_node(node, &op_FusedChannelNorm);
}

static Shape model_shape(const OpCall *call) {
    Shape shape = call->in[IN_X]->shape;
    return attr_int(call->node, "channels_last", 0) ? with_channels_first(shape) : shape;
}

static Norm norm_of(const OpCall *call) {
    const Shape x = model_shape(call), *shape = &x;
    int64_t channels = shape->rank > 1 ? shape->dims[1] : 1;
    Norm norm = {call, channels, shape->dims[0], channels, shape_span(shape, 2, shape->rank), 1};
    norm.measures = attr_int(call->node, "training_mode", 0);
    if (standard_form(call->node) != op_find("", "BatchNormalization")) {
        norm.measures = true;
        norm.columns *= norm.rows;
        norm.rows = 1;
        norm.set_columns = MAX(channels / attr_int(call->node, "num_groups", MAX(channels, 1)), 1);
    }
    if (attr_int(call->node, "channels_last", 0)) {
        norm.rows *= norm.plane;
        norm.plane = 1;
    }
    return norm;
}

// A set's result is slope * normalised x + offset. Its gradient also has dy * factor.
typedef struct {
    float slope, offset;
} Line;

static void settle_set(const Norm *norm, int64_t set) {
    double epsilon = attr_float(norm->call->node, "epsilon", 1e-5f);
    norm->saved[set].factor = (float)(1 / sqrt(norm->variances[set] + epsilon));
}

// From the gradients of the set's scales and biases.
static Line gradient_line(const Norm *norm, int64_t set) {
    double shift = 0, stretch = 0, factor = norm->saved[set].factor;
    for (int64_t j = set * norm->set_columns; norm->measures && j < (set + 1) * norm->set_columns;
         j++) {
        shift += (double)norm->dbias[j] * norm->scale[j % norm->channels];
        stretch += (double)norm->dscale[j] * norm->scale[j % norm->channels];
    }
    double share = factor / (double)(norm->set_columns * norm->rows * norm->plane);
    return (Line){(float)(-stretch * share), (float)(-shift * share)};
}

// ---- A set at a time, as [columns, rows, plane]. It has one column or one row.

static void move_set(const Norm *norm, int64_t set, const Tensor *tensor, float *buffer,
                     bool loads) {
    int64_t run = norm->set_columns * norm->plane;
    for (int64_t row = 0; row < norm->rows; row++) {
        int64_t first = row * norm->columns * norm->plane + set * run;
        if (loads)
            floats_copy(buffer + row * run, tensor, first, run);
        else
            floats_write(tensor, first, run, buffer + row * run);
    }
}

// This and the next leave their results in `x`.
VECTORIZED static void normalize_set(const Norm *norm, int64_t set, float *x) {
    int64_t length = norm->rows * norm->plane;
    Moments moments = {norm->measures ? 0 : norm->saved[set].mean};
    if (norm->measures) {
        moments = floats_moments(x, norm->set_columns * length, true);
        norm->saved[set].mean = moments.mean + moments.rest;
        norm->variances[set] = moments.variance;
    }
    settle_set(norm, set);
    for (int64_t j = 0; j < norm->set_columns; j++, x += length) {
        int64_t channel = (set * norm->set_columns + j) % norm->channels;
        float factor = norm->saved[set].factor * norm->scale[channel], bias = norm->bias[channel];
        for (int64_t i = 0; i < length; i++)
            x[i] = (x[i] - moments.mean - moments.rest) * factor + bias;
    }
}

VECTORIZED static void differentiate_set(const Norm *norm, int64_t set, float *restrict x,
                                         const float *dy) {
    int64_t length = norm->rows * norm->plane, first = set * norm->set_columns;
    Saved saved = norm->saved[set];
    for (int64_t j = 0; j < norm->set_columns; j++) {
        norm->dbias[first + j] = (float)floats_sum(dy + j * length, length);
        norm->dscale[first + j] =
            (float)(floats_centered_dot(dy + j * length, 0, x + j * length, saved.mean, length) *
                    saved.factor);
    }
    Line line = gradient_line(norm, set);
    for (int64_t j = 0; j < norm->set_columns; j++, x += length, dy += length) {
        float factor = saved.factor * norm->scale[(first + j) % norm->channels];
        for (int64_t i = 0; i < length; i++)
            x[i] = dy[i] * factor + line.offset + (x[i] - saved.mean) * saved.factor * line.slope;
    }
}

static void run_sets(void *context, int64_t begin, int64_t end) {
    const Norm *norm = context;
    const OpCall *call = norm->call;
    int64_t size = norm->set_columns * norm->rows * norm->plane;
    Arena *arena = scratch_arena();
    float *x = floats_new(arena, size), *dy = norm->is_backward ? floats_new(arena, size) : NULL;
    for (int64_t set = begin; set < end; set++) {
        move_set(norm, set, call->in[IN_X], x, true);
        if (dy) {
            move_set(norm, set, call->in[GRAD_DY], dy, true);
            differentiate_set(norm, set, x, dy);
        } else {
            normalize_set(norm, set, x);
        }
        if (call->out[0])
            move_set(norm, set, call->out[0], x, false);
    }
    arena_free(arena);
}

// ---- All sets at once, where each is a column of [rows, columns]

// Returns false if a sum or a slope is beyond fp32's range.
static bool run_columns(const Norm *norm) {
    const OpCall *call = norm->call;
    Arena *arena = call->scratch;
    bool is_backward = norm->is_backward;
    const Tensor *x = call->in[IN_X], *dy = is_backward ? call->in[GRAD_DY] : NULL;
    int64_t count = norm->columns;
    ColumnLines lines = {floats_zeroed(arena, count), floats_new(arena, count),
                         floats_new(arena, count), floats_new(arena, count)};
    bool measures = norm->measures && !is_backward;
    ColumnSums sums =
        measures ? column_sums(arena, x, NULL, lines.centers, count) : (ColumnSums){0};
    for (int64_t c = 0; c < count; c++)
        lines.centers[c] =
            measures ? (float)(sums.plain[c] / (double)norm->rows) : norm->saved[c].mean;
    if (measures || is_backward)
        sums = column_sums(arena, x, dy, lines.centers, count);
    for (int64_t c = 0; c < count; c++) {
        if (measures) {
            if (isinf(sums.products[c]))
                return false;
            norm->saved[c].mean = lines.centers[c];
            norm->variances[c] = sums.products[c] / (double)norm->rows;
        }
        if (is_backward) {
            norm->dbias[c] = (float)sums.plain[c];
            norm->dscale[c] = (float)(sums.products[c] * norm->saved[c].factor);
        } else {
            settle_set(norm, c);
        }
        lines.factors[c] = norm->saved[c].factor * norm->scale[c];
        Line line = is_backward ? gradient_line(norm, c) : (Line){norm->scale[c], norm->bias[c]};
        lines.slopes[c] = line.slope * norm->saved[c].factor;
        lines.offsets[c] = line.offset;
        if (isnormal(line.slope) && !isnormal(lines.slopes[c]))
            return false;
    }
    if (call->out[0])
        column_map(call->out[0], x, dy, &lines, count);
    return true;
}

static void run_norm(Norm *norm) {
    norm->scale = floats_of(norm->call->scratch, norm->call->in[IN_SCALE]);
    bool is_matrix = norm->plane == 1 && norm->columns == norm->channels && norm->set_columns == 1;
    if (!is_matrix || !run_columns(norm))
        parallel_for(norm->columns / norm->set_columns,
                     grain_for(norm->set_columns * norm->rows * norm->plane), run_sets, norm);
}

static void update_statistics(const Norm *norm) {
    const OpCall *call = norm->call;
    double kept = attr_float(call->node, "momentum", 0.9f),
           count = (double)(norm->rows * norm->plane);
    for (size_t k = 0; k < 2; k++)
        for (int64_t c = 0; call->out[OUT_MEAN + k] && c < norm->channels; c++) {
            double measured =
                k == 0 ? norm->saved[c].mean : norm->variances[c] * count / (count - 1);
            float updated =
                (float)(kept * tensor_real(call->in[IN_MEAN + k], c) + (1 - kept) * measured);
            floats_write(call->out[OUT_MEAN + k], c, 1, &updated);
        }
}

static void channel_norm_run(const OpCall *call) {
    Norm norm = norm_of(call);
    int64_t sets = norm.columns / norm.set_columns;
    norm.bias = floats_of(call->scratch, call->in[IN_BIAS]);
    norm.saved =
        call->out[OUT_SAVED] ? call->out[OUT_SAVED]->data : NEW_ARRAY(call->scratch, Saved, sets);
    norm.variances = NEW_ARRAY(call->scratch, double, sets);
    for (int64_t c = 0; !norm.measures && c < sets; c++) {
        norm.saved[c].mean = (float)tensor_real(call->in[IN_MEAN], c);
        norm.variances[c] = tensor_real(call->in[IN_VARIANCE], c);
    }
    run_norm(&norm);
    update_statistics(&norm);
}

static void channel_norm_shape(const OpCall *call) {
    const Tensor *in[OP_PORTS] = {&(Tensor){.shape = model_shape(call)}, call->in[IN_SCALE],
                                  call->in[IN_BIAS], call->in[IN_MEAN], call->in[IN_VARIANCE]};
    standard_form(call->node)->shape(&(OpCall){call->node, in, call->out});
    shape_like_input(call);
    Norm norm = norm_of(call);
    if (call->out[OUT_VARIANCE] && norm.rows * norm.plane < 2)
        fail("batch statistics need more than one value per channel, but the input has shape %s; "
             "use a batch size that leaves no batch of 1, or freeze this node",
             shape_text(&in[IN_X]->shape).chars);
    set_output_shape(call, OUT_SAVED, SHAPE(norm.columns / norm.set_columns, 2));
}

const OpDef op_FusedChannelNorm = {AMPC_OP("FusedChannelNorm", "AAAaa", "Aaaa"),
                                   .traits = OP_ANY_FLOATS,
                                   .shape = channel_norm_shape,
                                   .run = channel_norm_run,
                                   .gradient = channel_norm_gradient,
                                   .fixed_inputs = INPUT(IN_MEAN) | INPUT(IN_VARIANCE)};

static void channel_norm_grad_run(const OpCall *call) {
    Norm norm = norm_of(call);
    norm.is_backward = true;
    norm.saved = call->in[GRAD_SAVED]->data;
    norm.dscale = floats_new(call->scratch, norm.columns);
    norm.dbias = floats_new(call->scratch, norm.columns);
    run_norm(&norm);
    Tensor sums = {.dtype = DTYPE_F32, SHAPE(norm.columns / norm.channels, norm.channels)};
    for (size_t k = IN_SCALE; k <= IN_BIAS; k++) {
        sums.data = k == IN_SCALE ? norm.dscale : norm.dbias;
        if (call->out[k])
            sum_to(call->scratch, call->out[k], &sums);
    }
}

static void channel_norm_grad_shape(const OpCall *call) {
    for (size_t k = IN_X; k <= IN_BIAS; k++)
        set_output_shape(call, k, call->in[MIN(k, IN_SCALE)]->shape);
}

static const OpDef op_FusedChannelNormGrad = {
    AMPC_OP("FusedChannelNormGrad", "AAAA", "aaa"), .traits = OP_ANY_FLOATS,
    .shape = channel_norm_grad_shape, .run = channel_norm_grad_run};

void channel_norm_gradient(Backward *b) {
    Node *norm = b->node;
    if (norm->def != &op_FusedChannelNorm) {
        norm = compute_with(b, norm->def);
        make_channel_norm(norm);
    }
    Value *saved = add_output(norm, OUT_SAVED, DTYPE_F32);
    Node *grad =
        emit_like(b, &op_FusedChannelNormGrad, VALUES(b->x[IN_X], b->x[IN_SCALE], saved, b->dy));
    attr_set(grad, *attr_find(norm, "form"));
    attr_set_int(grad, "channels_last", attr_int(norm, "channels_last", 0));
    for (size_t i = IN_X; i <= IN_BIAS; i++)
        give_output(b, i, grad, i);
}
