#include "ops/backward/objective.h"

#include <inttypes.h>

#include "base/vectorize.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/layers/expect.h"
#include "ops/layers/lines.h"
#include "ops/layers/softmax.h"

// Axes of size 1 do not count, so labels of [batch] and of [batch, 1] are alike.
static Shape squeezed(const Shape *shape, int dropped_axis) {
    Shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != dropped_axis && shape->dims[axis] != 1)
            shape_push(&result, shape->dims[axis]);
    return result;
}

static bool fits(const Shape *prediction, int dropped_axis, const Shape *labels) {
    Shape a = squeezed(prediction, dropped_axis), b = squeezed(labels, -1);
    return shape_equal(&a, &b);
}

int class_axis(const Shape *scores, const Shape *labels, ClassHint hint) {
    int last = scores->rank - 1;
    int likely = hint.axis ? (int)(hint.axis < 0 ? hint.axis + scores->rank : hint.axis)
                           : (last > 2 ? 1 : last);
    int axes[] = {likely, last, 1};
    for (int i = 0; i < (hint.is_certain ? 1 : 3); i++)
        if (axes[i] >= 0 && axes[i] <= last && scores->dims[axes[i]] > 1 &&
            fits(scores, axes[i], labels))
            return axes[i];
    fail(
        "cross-entropy needs one class index for each vector of two or more scores, but the labels "
        "have shape %s and the model's output has shape %s",
        shape_text(labels).chars, shape_text(scores).chars);
}

int token_class_axis(const Shape *scores, const Shape *labels, ClassHint hint) {
    if (scores->rank != 3 || labels->rank != 2 || scores->dims[0] != labels->dims[0] ||
        (scores->dims[1] != labels->dims[1] && scores->dims[2] != labels->dims[1]))
        fail("next-token needs labels of [batch, tokens] and scores of [batch, tokens, "
             "vocabulary], but the labels have shape %s and the model's output has shape %s",
             shape_text(labels).chars, shape_text(scores).chars);
    return class_axis(scores, labels, hint);
}

const int64_t *next_tokens(Arena *arena, const Tensor *labels, int64_t classes) {
    const int64_t *given = labels->data;
    int64_t count = tensor_count(labels), length = labels->shape.dims[1];
    int64_t *next = NEW_ARRAY(arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        if (given[i] != IGNORED_LABEL && (given[i] < 0 || given[i] >= classes))
            fail("the labels hold token %" PRId64 ", which is out of range for the model's "
                 "vocabulary of %" PRId64,
                 given[i], classes);
        next[i] = (i + 1) % length ? given[i + 1] : IGNORED_LABEL;
    }
    return next;
}

typedef struct {
    double loss;
    int64_t correct;
} Tally;

// The prediction is cut into fixed pieces, so that threads do not change the sums.
typedef struct {
    const Tensor *prediction, *target, *gradient;
    LossKind kind;
    Lines lines;    // along the classes
    int64_t piece;  // in elements
    float factor;   // the scale over the number of terms
    Tally *tallies; // by piece
    const int64_t *labels;
    float smoothing;
} Loss;

// These overwrite the prediction with its gradient.
VECTORIZED static Tally score_values(const Loss *loss, float *x, const float *target,
                                     int64_t count) {
    Tally tally = {0};
    for (int64_t i = 0; i < count && loss->kind == LOSS_MSE; i++) {
        float error = x[i] - target[i];
        tally.loss += (double)error * error;
        x[i] = 2 * loss->factor * error;
    }
    for (int64_t i = 0; i < count && loss->kind == LOSS_BCE; i++) {
        tally.loss += target[i] * vector_softplus(-x[i]) + (1 - target[i]) * vector_softplus(x[i]);
        tally.correct += (x[i] > 0) == (target[i] > 0.5f);
        x[i] = (vector_sigmoid(x[i]) - target[i]) * loss->factor;
    }
    for (int64_t i = 0; i < count && loss->kind == LOSS_MODEL; i++) {
        tally.loss += x[i];
        x[i] = loss->factor;
    }
    for (int64_t i = 0; i < count && loss->kind == LOSS_CUSTOM; i++)
        x[i] = target[i] * loss->factor;
    return tally;
}

static bool is_first_largest(const float *line, Lines lines, int64_t label) {
    float best = line[label * lines.inner];
    for (int64_t i = 0; i < lines.length; i++)
        if (i < label ? line[i * lines.inner] >= best : line[i * lines.inner] > best)
            return false;
    return true;
}

static double line_mean(const float *line, Lines lines) {
    double sum = lines.inner == 1 ? floats_sum(line, lines.length) : 0;
    for (int64_t i = 0; lines.inner > 1 && i < lines.length; i++)
        sum += line[i * lines.inner];
    return sum / (double)lines.length;
}

VECTORIZED static Tally score_classes(const Loss *loss, float *x, float *logs,
                                      const int64_t *labels) {
    Lines lines = loss->lines;
    Tally tally = {0};
    log_softmax_along(logs, &(Tensor){.dtype = DTYPE_F32, SHAPE(lines.length, lines.inner), x}, 0);
    float smoothing = loss->smoothing, uniform = smoothing / (float)lines.length;
    for (int64_t i = 0; loss->gradient && i < loss->piece; i++)
        x[i] = (vector_probability(logs[i]) - uniform) * loss->factor;
    for (int64_t j = 0; j < lines.inner; j++) {
        if (labels[j] == IGNORED_LABEL) {
            for (int64_t i = j; i < loss->piece; i += lines.inner)
                x[i] = 0;
            continue;
        }
        int64_t at = labels[j] * lines.inner + j;
        tally.loss -= (1.0 - smoothing) * logs[at];
        if (smoothing > 0)
            tally.loss -= smoothing * line_mean(logs + j, lines);
        tally.correct += is_first_largest(logs + j, lines, labels[j]);
        x[at] = (vector_expm1(logs[at]) + smoothing - uniform) * loss->factor;
    }
    return tally;
}

static void score_pieces(void *context, int64_t begin, int64_t end) {
    const Loss *loss = context;
    Arena *arena = scratch_arena();
    float *x = floats_new(arena, loss->piece), *spare = floats_new(arena, loss->piece);
    for (int64_t piece = begin; piece < end; piece++) {
        int64_t first = piece * loss->piece;
        int64_t count = MIN(tensor_count(loss->prediction) - first, loss->piece);
        floats_copy(x, loss->prediction, first, count);
        if (loss_takes_classes(loss->kind)) {
            loss->tallies[piece] =
                score_classes(loss, x, spare, loss->labels + piece * loss->lines.inner);
        } else {
            if (loss->kind != LOSS_MODEL)
                floats_copy(spare, loss->target, first, count);
            loss->tallies[piece] = score_values(loss, x, spare, count);
        }
        if (loss->gradient)
            floats_write(loss->gradient, first, count, x);
    }
    arena_free(arena);
}

static int64_t count_labels(const Loss *loss, const char *name) {
    const int64_t *labels = loss->labels;
    int64_t counted = 0;
    for (int64_t i = 0, count = tensor_count(loss->target); i < count; i++) {
        if (labels[i] == IGNORED_LABEL)
            continue;
        if (labels[i] < 0 || labels[i] >= loss->lines.length)
            fail("'%s' holds class %" PRId64 ", which is out of range for the model's %" PRId64
                 " classes",
                 name, labels[i], loss->lines.length);
        counted++;
    }
    return counted;
}

static void check_probabilities(const Tensor *target, const char *name) {
    const float *values = target->data;
    for (int64_t i = 0, count = tensor_count(target); i < count; i++)
        if (!(values[i] >= 0 && values[i] <= 1))
            fail("'%s' holds %g, but bce needs labels between 0 and 1", name, values[i]);
}

static Loss loss_of(const OpCall *call) {
    enum { PIECE = 2048 };
    const Node *node = call->node;
    Loss loss = {call->in[OBJECTIVE_PREDICTION],
                 call->in[OBJECTIVE_TARGET],
                 call->out[OBJECTIVE_GRADIENT],
                 (LossKind)attr_int(node, "kind", 0),
                 .piece = PIECE,
                 .smoothing = attr_float(node, "smoothing", 0)};
    const Shape *shape = &loss.prediction->shape,
                *labels = loss.target ? &loss.target->shape : shape;
    if (loss_takes_classes(loss.kind)) {
        ClassHint hint = {attr_int(node, "axis", 0), attr_int(node, "is_certain", 0)};
        int axis = loss.kind == LOSS_NEXT_TOKEN ? token_class_axis(shape, labels, hint)
                                                : class_axis(shape, labels, hint);
        loss.lines = lines_along(shape, axis);
        loss.piece = MAX(loss.lines.length * loss.lines.inner, 1);
    } else if (loss.kind != LOSS_MODEL && loss.kind != LOSS_CUSTOM && !fits(shape, -1, labels)) {
        fail("'%s' has shape %s, but the model's output has shape %s",
             attr_string(node, "labels", ""), shape_text(labels).chars, shape_text(shape).chars);
    }
    return loss;
}

static void objective_shape(const OpCall *call) {
    set_output_shape(call, OBJECTIVE_GRADIENT, loss_of(call).prediction->shape);
    for (size_t i = 0; i < OBJECTIVE_GRADIENT; i++)
        call->out[i]->shape = (Shape){0};
}

static void objective_run(const OpCall *call) {
    Loss loss = loss_of(call);
    const char *name = attr_string(call->node, "labels", "");
    int64_t count = tensor_count(loss.prediction), pieces = (count + loss.piece - 1) / loss.piece;
    if (loss_takes_classes(loss.kind))
        loss.labels = loss.kind == LOSS_NEXT_TOKEN
                          ? next_tokens(call->scratch, loss.target, loss.lines.length)
                          : loss.target->data;
    int64_t terms = loss_takes_classes(loss.kind) ? count_labels(&loss, name) : count;
    if (loss.kind == LOSS_CUSTOM) {
        terms = 1;
        pieces = loss.target->shape.rank == 0 ? 0 : pieces;
        if (pieces && tensor_count(loss.target) != count)
            fail("the outputs have other sizes than they had in the forward pass");
    }
    if (loss.kind == LOSS_BCE)
        check_probabilities(loss.target, name);
    loss.factor = (float)(tensor_real(call->in[OBJECTIVE_SCALE], 0) / (double)MAX(terms, 1));
    loss.tallies = NEW_ARRAY(call->scratch, Tally, pieces);
    parallel_for(pieces, grain_for(4 * loss.piece), score_pieces, &loss);

    Tally total = {0};
    for (int64_t i = 0; i < pieces; i++)
        total = (Tally){total.loss + loss.tallies[i].loss, total.correct + loss.tallies[i].correct};
    double weight = loss.kind != LOSS_MODEL ? (double)terms
                    : loss.target           ? tensor_real(loss.target, 0)
                                            : 1;
    *(float *)call->out[OBJECTIVE_LOSS]->data = (float)(total.loss / (double)MAX(terms, 1));
    *(float *)call->out[OBJECTIVE_WEIGHT]->data = (float)weight;
    *(float *)call->out[OBJECTIVE_CORRECT]->data = (float)total.correct;
}

const OpDef op_Objective = {AMPC_OP("Objective", "AcA", "AAAa"), .traits = OP_ANY_FLOATS,
                            .shape = objective_shape, .run = objective_run};
