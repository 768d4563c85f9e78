#include "measure/difference.h"

#include <inttypes.h>

enum { PIECE = 1024 };

// Classes lie along the last axis of [batch, classes] and of [batch, positions, classes].
static int64_t class_count(const Tensor *tensor) {
    int rank = tensor->shape.rank;
    bool has_rows = dtype_in(tensor->dtype, FLOATS) && (rank == 2 || rank == 3);
    return has_rows && tensor->shape.dims[rank - 1] > 1 ? tensor->shape.dims[rank - 1] : 0;
}

typedef struct {
    double value;
    int64_t position;
} Top;

static void offer(Top *top, double value, int64_t position) {
    if (position == 0 || value > top->value)
        *top = (Top){value, position};
}

static void add_dense(Difference *sums, const Tensor *result, const Tensor *reference) {
    int64_t count = tensor_count(reference), classes = class_count(reference), column = 0;
    double got[PIECE], wanted[PIECE];
    Top got_top = {0}, wanted_top = {0};
    for (int64_t done = 0; done < count; done += PIECE) {
        int64_t piece = MIN(count - done, PIECE);
        convert_elements(DTYPE_F64, got, result->dtype, element_at(result, done), piece);
        convert_elements(DTYPE_F64, wanted, reference->dtype, element_at(reference, done), piece);
        for (int64_t i = 0; i < piece; i++) {
            difference_add(sums, got[i], wanted[i]);
            offer(&got_top, got[i], column);
            offer(&wanted_top, wanted[i], column);
            if (++column == classes) {
                column = 0;
                sums->rows++;
                sums->agreeing_rows +=
                    got_top.position == wanted_top.position && isfinite(got_top.value);
            }
        }
    }
    // A double does not hold every int64.
    if (sums->is_exact && !sums->unequal && count && result->dtype == reference->dtype)
        sums->unequal = memcmp(result->data, reference->data, tensor_size(result)) != 0;
}

static void add_tensor(Difference *sums, const Tensor *result, const Tensor *reference) {
    if (result->kind != reference->kind ||
        (result->kind != TENSOR_NONE && !shape_equal(&result->shape, &reference->shape)))
        sums->shapes_differ = true;
    else if (reference->kind == TENSOR_DENSE)
        add_dense(sums, result, reference);
    else if (reference->kind == TENSOR_SEQUENCE)
        for (int64_t i = 0; i < tensor_count(reference); i++)
            add_tensor(sums, (const Tensor *)result->data + i, (const Tensor *)reference->data + i);
}

static bool lengths_are_close(const Tensor *result, const Tensor *reference) {
    if (result->kind != TENSOR_DENSE || reference->kind != TENSOR_DENSE ||
        result->shape.rank != reference->shape.rank)
        return false;
    int64_t gap = imaxabs(tensor_count(result) - tensor_count(reference));
    return gap > 0 && gap < tensor_count(reference) / 100;
}

Difference tensor_difference(const Tensor *result, const Tensor *reference) {
    Difference difference = {.is_exact = !dtype_in(reference->dtype, FLOATS)};
    add_tensor(&difference, result, reference);
    difference.is_slightly_longer =
        difference.shapes_differ && !difference.is_exact && lengths_are_close(result, reference);
    return difference;
}

double difference_error(const Difference *difference) {
    if (difference->shapes_differ || difference->non_finite ||
        (difference->is_exact && difference->unequal))
        return INFINITY;
    return sqrt(difference->error) / MAX(sqrt(difference->reference), 1e-30);
}

const char *error_text(Arena *arena, double error) {
    return isfinite(error) ? arena_format(arena, "%.2g", error) : "unbounded";
}

static double cosine_of(const Difference *difference) {
    if (difference->shapes_differ || difference->non_finite)
        return NAN;
    double norms = sqrt(difference->result) * sqrt(difference->reference);
    return difference->error == 0 ? 1 : norms > 0 ? MIN(difference->product / norms, 1) : 0;
}

static void output_accuracy_add(OutputAccuracy *accuracy, const Difference *difference) {
    accuracy->reshaped_samples += difference->shapes_differ;
    if (difference->is_slightly_longer)
        return;
    double cosine = cosine_of(difference);
    if (accuracy->samples++ == 0 || isnan(cosine) || cosine < accuracy->cosine)
        accuracy->cosine = cosine;
    accuracy->error = fmax(accuracy->error, difference_error(difference));
    accuracy->largest = fmax(accuracy->largest, isnan(cosine) ? INFINITY : difference->largest);
    accuracy->rows += difference->rows;
    accuracy->agreeing_rows += difference->agreeing_rows;
    accuracy->non_finite_samples += difference->non_finite > 0;
    accuracy->unequal_samples += difference->is_exact && difference->unequal;
}

void accuracy_add(Accuracy *accuracy, const Graph *graph, size_t sample, const Difference *all) {
    Score score = {0, accuracy->worst.tolerance};
    bool is_set_aside = false;
    for (size_t i = 0; i < graph->results->input_count; i++) {
        output_accuracy_add(&accuracy->outputs[i], &all[i]);
        is_set_aside |= all[i].is_slightly_longer;
        if (!all[i].is_slightly_longer)
            score = worse_score(score, (Score){difference_error(&all[i]), accuracy->tolerances[i]});
    }
    if (accuracy->samples++ == 0 || score_ratio(score) > score_ratio(accuracy->worst)) {
        accuracy->worst = score;
        accuracy->worst_sample = sample;
    }
    accuracy->set_aside += is_set_aside;
    if (is_set_aside)
        accuracy->last_set_aside = sample;
}

void accuracy_conclude(Accuracy *accuracy, const Graph *graph) {
    if (2 * accuracy->set_aside <= accuracy->samples)
        return;
    accuracy->worst.error = INFINITY;
    accuracy->worst_sample = accuracy->last_set_aside;
    accuracy->set_aside = 0;
    for (size_t i = 0; i < graph->results->input_count; i++)
        if (accuracy->outputs[i].reshaped_samples)
            accuracy->outputs[i] = (OutputAccuracy){
                INFINITY, INFINITY, NAN, .reshaped_samples = accuracy->outputs[i].reshaped_samples};
}

static void put_output(json_t *entry, const OutputAccuracy *accuracy) {
    put_real(entry, "error", accuracy->error);
    put_real(entry, "largest_error", accuracy->largest);
    put_real(entry, "cosine", accuracy->cosine);
    put_real(entry, "top1",
             accuracy->rows ? (double)accuracy->agreeing_rows / (double)accuracy->rows : NAN);
    put_integer(entry, "non_finite_samples", accuracy->non_finite_samples);
    put_integer(entry, "unequal_samples", accuracy->unequal_samples);
    put_integer(entry, "reshaped_samples", accuracy->reshaped_samples);
}

void put_accuracy(json_t *object, const Accuracy *accuracy, const Graph *graph) {
    put_real(object, "tolerance", accuracy->worst.tolerance);
    put_integer(object, "samples", (int64_t)accuracy->samples);
    put_integer(object, "set_aside", (int64_t)accuracy->set_aside);
    put_real(object, "error", accuracy->worst.error);
    json_t *outputs = put_array(object, "outputs");
    for (size_t i = 0; i < graph->results->input_count; i++) {
        json_t *entry = put_object(outputs, NULL);
        put_text(entry, "name", graph->outputs[i].value->name);
        put_real(entry, "tolerance", accuracy->tolerances[i]);
        put_output(entry, &accuracy->outputs[i]);
        put_json(entry, "class_scores",
                 json_boolean(accuracy->outputs[i].rows && holds_class_scores(&graph->outputs[i])));
    }
}
