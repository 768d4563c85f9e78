// SumTo, the adjoint of broadcasting. The result does not depend on the number of threads.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/gradient.h"
#include "ops/reduce/fold.h"

enum { COLUMNS = 1024, FEWEST_COLUMNS = 64, FP32_TERMS = 64 };

// [rows, kept, inner], summed along the first and the last.
typedef struct {
    const Tensor *from;
    int64_t rows, kept, inner;
    double *totals;
} Sum;

// Adds up as many rows as fp32 does accurately.
VECTORIZED static void add_rows(const Sum *sum, int64_t row, int64_t first, int64_t width,
                                float *restrict part) {
    float buffer[COLUMNS];
    memset(part, 0, (size_t)width * sizeof *part);
    for (int64_t end = MIN(row + FP32_TERMS, sum->rows); row < end; row++) {
        const float *x =
            floats_read(sum->from, row * sum->kept * sum->inner + first, width, buffer);
        for (int64_t j = 0; j < width; j++)
            part[j] += x[j];
    }
}

VECTORIZED static void add_to_totals(const Sum *sum, int64_t first, int64_t width,
                                     const float *part) {
    if (sum->inner == 1) {
        for (int64_t j = 0; j < width; j++)
            sum->totals[first + j] += part[j];
        return;
    }
    for (int64_t j = 0, length; j < width; j += length) {
        length = MIN(width - j, sum->inner - (first + j) % sum->inner);
        double total = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t i = j; i < j + length; i++)
            total += part[i];
        sum->totals[(first + j) / sum->inner] += total;
    }
}

// A task is a fixed group of totals, so that threads do not move the points where sums are split.
static int64_t totals_per_task(const Sum *sum) {
    return MAX(FEWEST_COLUMNS / sum->inner, 1);
}

static void sum_columns(void *context, int64_t begin, int64_t end) {
    const Sum *sum = context;
    float part[COLUMNS];
    int64_t task = totals_per_task(sum) * sum->inner,
            last = MIN(end * task, sum->kept * sum->inner);
    int64_t most = task < COLUMNS ? COLUMNS / task * task : COLUMNS;
    for (int64_t row = 0; row < sum->rows; row += FP32_TERMS)
        for (int64_t first = begin * task, width; first < last; first += width) {
            width = MIN(MIN(most, last - first), MAX(task, most) - first % task);
            add_rows(sum, row, first, width, part);
            add_to_totals(sum, first, width, part);
        }
}

// Finds the summed axes, and returns whether the others lie together.
static bool measure(Sum *sum, const Shape *to, const Shape *from, AxisSet *summed) {
    int64_t strides[MAX_RANK];
    shape_strides_as(to, from, strides);
    bool is_simple = true;
    for (int axis = 0; axis < from->rank; axis++) {
        if (from->dims[axis] == 1)
            continue;
        if (strides[axis] == 0) {
            *summed |= AXIS(axis);
            *(sum->kept > 1 || shape_count(to) == 1 ? &sum->inner : &sum->rows) *= from->dims[axis];
        } else {
            is_simple &= sum->inner == 1;
            sum->kept *= from->dims[axis];
        }
    }
    return is_simple;
}

static void add_up(Arena *scratch, Sum sum) {
    // Short rows are taken several at a time, so that each thread reads long runs.
    int64_t kept = sum.kept, folds = 1;
    double *totals = sum.totals;
    for (;
         sum.rows % 2 == 0 && sum.rows > FP32_TERMS && sum.kept * sum.inner < 2 * (int64_t)COLUMNS;
         folds *= 2) {
        sum.rows /= 2;
        sum.kept *= 2;
    }
    sum.totals = folds > 1 ? NEW_ARRAY(scratch, double, sum.kept) : totals;
    int64_t group = totals_per_task(&sum);
    parallel_for((sum.kept + group - 1) / group, grain_for(sum.rows * group * sum.inner),
                 sum_columns, &sum);
    for (int64_t i = 0; folds > 1 && i < sum.kept; i++)
        totals[i % kept] += sum.totals[i];
}

// ---- A few terms for each result, as heads that share their keys give: [outer, terms, inner].

typedef struct {
    const Tensor *to, *from;
    int64_t terms, inner;
} ShortSum;

VECTORIZED static void add_few_terms(void *context, int64_t begin, int64_t end) {
    const ShortSum *sum = context;
    float totals[COLUMNS], buffer[COLUMNS];
    for (int64_t width; begin < end; begin += width) {
        int64_t column = begin % sum->inner, first = (begin - column) * sum->terms + column;
        width = MIN(MIN(end - begin, sum->inner - column), COLUMNS);
        floats_copy(totals, sum->from, first, width);
        for (int64_t i = 1; i < sum->terms; i++) {
            const float *term = floats_read(sum->from, first + i * sum->inner, width, buffer);
            for (int64_t j = 0; j < width; j++)
                totals[j] += term[j];
        }
        floats_write(sum->to, begin, width, totals);
    }
}

// Returns false for any other sum.
static bool sum_few_terms(const Tensor *to, const Tensor *from) {
    enum { MOST_TERMS = 16 };
    int64_t strides[MAX_RANK];
    shape_strides_as(&to->shape, &from->shape, strides);
    ShortSum sum = {to, from, 1, 1};
    int axis = from->shape.rank - 1;
    for (; axis >= 0 && (strides[axis] || from->shape.dims[axis] == 1); axis--)
        sum.inner *= from->shape.dims[axis];
    sum.terms = axis >= 0 ? from->shape.dims[axis] : 0;
    if (sum.terms < 1 || sum.terms > MOST_TERMS || sum.inner < FEWEST_COLUMNS ||
        sum.terms * tensor_count(to) != tensor_count(from))
        return false;
    parallel_for(tensor_count(to), grain_for(sum.terms), add_few_terms, &sum);
    return true;
}

void sum_to(Arena *scratch, const Tensor *to, const Tensor *from) {
    int64_t count = tensor_count(to);
    if (count == tensor_count(from)) {
        convert_elements(to->dtype, to->data, from->dtype, from->data, count);
        return;
    }
    if (sum_few_terms(to, from))
        return;
    Sum sum = {from, 1, 1, 1, NEW_ARRAY(scratch, double, count)};
    AxisSet summed = 0;
    if (tensor_count(from) > 0 && measure(&sum, &to->shape, &from->shape, &summed)) {
        add_up(scratch, sum);
    } else if (tensor_count(from) > 0) {
        Tensor floats = tensor_as(scratch, from, DTYPE_F32);
        sum.totals = fold_axes(scratch, &floats, summed, FOLD_SUM).data;
    }
    convert_elements(to->dtype, to->data, DTYPE_F64, sum.totals, count);
}

static void sum_to_shape(const OpCall *call) {
    call->out[0]->shape = tensor_as_shape(call->in[1]);
}

static void sum_to_run(const OpCall *call) {
    if (call->out[0]->data != call->in[0]->data ||
        tensor_count(call->out[0]) != tensor_count(call->in[0]))
        sum_to(call->scratch, call->out[0], call->in[0]);
}

const OpDef op_SumTo = {AMPC_OP("SumTo", "AB", "A"), .traits = OP_ANY_FLOATS | OP_MAY_VIEW,
                        .shape = sum_to_shape, .shape_inputs = INPUT(1), .run = sum_to_run};
