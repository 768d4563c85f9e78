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
    return tally;
}

static bool is_first_largest(const float *line, Lines lines, int64_t label) {
    float best = line[label * lines.inner];
    for (int64_t i = 0; i < lines.length; i++)
        if (i < label ? line[i * lines.inner] >= best : line[i * lines.inner] > best)
            return false;
    return true;
}

VECTORIZED static Tally score_classes(const Loss *loss, float *x, float *logs,
                                      const int64_t *labels) {
    Lines lines = loss->lines;
    Tally tally = {0};
    log_softmax_along(logs, &(Tensor){.dtype = DTYPE_F32, SHAPE(lines.length, lines.inner), x}, 0);
    for (int64_t i = 0; loss->gradient && i < loss->piece; i++)
        x[i] = vector_probability(logs[i]) * loss->factor;
    for (int64_t j = 0; j < lines.inner; j++) {
        if (labels[j] == IGNORED_LABEL) {
            for (int64_t i = j; i < loss->piece; i += lines.inner)
                x[i] = 0;
            continue;
        }
        int64_t at = labels[j] * lines.inner + j;
        tally.loss -= logs[at];
        tally.correct += is_first_largest(logs + j, lines, labels[j]);
        x[at] = vector_expm1(logs[at]) * loss->factor;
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
        if (loss->kind == LOSS_CROSS_ENTROPY) {
            const int64_t *labels = loss->target->data;
            loss->tallies[piece] =
                score_classes(loss, x, spare, labels + piece * loss->lines.inner);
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
    const int64_t *labels = loss->target->data;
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
    Loss loss = {call->in[OBJECTIVE_PREDICTION], call->in[OBJECTIVE_TARGET],
                 call->out[OBJECTIVE_GRADIENT], (LossKind)attr_int(node, "kind", 0),
                 .piece = PIECE};
    const Shape *shape = &loss.prediction->shape, *labels = &loss.target->shape;
    if (loss.kind == LOSS_CROSS_ENTROPY) {
        ClassHint hint = {attr_int(node, "axis", 0), attr_int(node, "is_certain", 0)};
        loss.lines = lines_along(shape, class_axis(shape, labels, hint));
        loss.piece = MAX(loss.lines.length * loss.lines.inner, 1);
    } else if (loss.kind != LOSS_MODEL && !fits(shape, -1, labels)) {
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
    int64_t terms = loss.kind == LOSS_CROSS_ENTROPY ? count_labels(&loss, name) : count;
    if (loss.kind == LOSS_BCE)
        check_probabilities(loss.target, name);
    loss.factor = (float)(tensor_real(call->in[OBJECTIVE_SCALE], 0) / (double)MAX(terms, 1));
    loss.tallies = NEW_ARRAY(call->scratch, Tally, pieces);
    parallel_for(pieces, grain_for(4 * loss.piece), score_pieces, &loss);

    Tally total = {0};
    for (int64_t i = 0; i < pieces; i++)
        total = (Tally){total.loss + loss.tallies[i].loss, total.correct + loss.tallies[i].correct};
    bool counts_rows = loss.kind == LOSS_MODEL && tensor_count(loss.target) > 0;
    *(float *)call->out[OBJECTIVE_LOSS]->data = (float)(total.loss / (double)MAX(terms, 1));
    *(float *)call->out[OBJECTIVE_WEIGHT]->data =
        (float)(counts_rows ? tensor_int(loss.target, 0) : terms);
    *(float *)call->out[OBJECTIVE_CORRECT]->data = (float)total.correct;
}

const OpDef op_Objective = {AMPC_OP("Objective", "ACA", "AAAa"), .traits = OP_ANY_FLOATS,
                            .shape = objective_shape, .run = objective_run};
