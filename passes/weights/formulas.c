#include "passes/weights/formulas.h"

#include <math.h>

#include "passes/weights/tables.h"

// A table may have been rounded to bf16 on its way.
static const float ROUNDING = 0.02F;

int long_axes(const Literal *literal) {
    int count = 0;
    for (size_t axis = 0; axis < literal->rank; axis++)
        count += literal->dims[axis] > 1;
    return count;
}

static bool is_readable(const Literal *literal) {
    return !literal->sparse_values && literal->count > 0 && dtype_in(literal->dtype, MIXED_FLOATS);
}

static float element(const Literal *literal, int64_t i) {
    float number = 0;
    literal_read_floats(literal, i, 1, &number);
    return number;
}

// ---- Every element

typedef bool ElementTest(float number, int64_t index, float given);

static bool all_pass(const Literal *literal, ElementTest *passes, float given) {
    enum { FIRST_PIECE = 16, PIECE = 1 << 13 };
    float piece[PIECE];
    for (int64_t first = 0, count = 0; first < literal->count; first += count) {
        count = MIN(literal->count - first, first ? PIECE : FIRST_PIECE);
        literal_read_floats(literal, first, count, piece);
        for (int64_t i = 0; i < count; i++)
            if (!passes(piece[i], first + i, given))
                return false;
    }
    return true;
}

static bool equals(float number, int64_t index, float given) {
    (void)index;
    return number == given;
}

static bool is_multiple(float number, int64_t index, float given) {
    (void)index;
    return number / given == rintf(number / given);
}

static bool is_smaller(float number, int64_t index, float given) {
    (void)index;
    return !(fabsf(number) >= given);
}

static bool counts(float number, int64_t index, float given) {
    return number == given + (float)index;
}

static bool is_bit(float number, int64_t index, float given) {
    (void)index;
    return number == 0 || number == given;
}

bool is_filled_with(const Literal *literal, float number) {
    return is_readable(literal) && all_pass(literal, equals, number);
}

bool is_uniform(const Literal *literal) {
    return is_readable(literal) && all_pass(literal, equals, element(literal, 0));
}

bool holds_huge_numbers(const Literal *literal) {
    return is_readable(literal) && !all_pass(literal, is_smaller, 1e9F);
}

enum { FEWEST_TELLING = 8 };

static bool is_long_vector(const Literal *literal) {
    return is_readable(literal) && literal->count >= FEWEST_TELLING && long_axes(literal) == 1;
}

bool is_ramp(const Literal *literal) {
    return is_long_vector(literal) && all_pass(literal, counts, 0);
}

bool holds_whole_numbers(const Literal *literal) {
    if (!is_readable(literal) || is_uniform(literal))
        return false;
    return literal->count >= FEWEST_TELLING || long_axes(literal) > 1
               ? all_pass(literal, is_multiple, 0.5F)
               : all_pass(literal, is_bit, 1);
}

bool repeats_a_row(const Literal *literal) {
    enum { COMPARED = 64 };
    int64_t length = literal->rank ? literal->dims[literal->rank - 1] : 1;
    bool repeats = is_readable(literal) && length > 1 && length < literal->count;
    for (int64_t i = 0; repeats && i < MIN(length, COMPARED); i++)
        repeats = element(literal, i) == element(literal, literal->count - length + i);
    return repeats;
}

bool is_geometric(const Literal *literal) {
    enum { FEWEST = 4 };
    if (!is_readable(literal) || literal->count < FEWEST || long_axes(literal) != 1)
        return false;
    float first[FEWEST_TELLING];
    int64_t count = MIN(literal->count, FEWEST_TELLING);
    literal_read_floats(literal, 0, count, first);
    float ratio = first[1] / first[0], change = fabsf(ratio - 1);
    bool is_regular = first[0] > 0 && ratio > 0 && change > ROUNDING;
    for (int64_t i = 2; i < count; i++)
        is_regular &= fabsf(first[i] / first[i - 1] - ratio) < ROUNDING * MIN(ratio, 5 * change);
    return is_regular;
}

static bool has_even_steps(const Literal *literal, int64_t length, int64_t stride) {
    enum { FEWEST = 5, MOST = 64 };
    int64_t count = MIN(length, MOST), end = literal->count - 1;
    if (count < FEWEST)
        return false;
    float last = element(literal, end);
    float step = (element(literal, end - (count - 1) * stride) - last) / (float)(count - 1);
    bool is_even = isnormal(step);
    for (int64_t i = 1; is_even && i < count; i++)
        is_even = fabsf(element(literal, end - i * stride) - last - step * (float)i) <
                  ROUNDING * fabsf(step);
    return is_even;
}

bool holds_even_steps(const Literal *literal) {
    int64_t stride = literal->count;
    for (size_t axis = 0; is_readable(literal) && axis < literal->rank; axis++)
        if (has_even_steps(literal, literal->dims[axis], stride /= literal->dims[axis]))
            return true;
    return false;
}

bool is_monotonic(const Literal *literal) {
    if (!is_long_vector(literal))
        return false;
    float rise = element(literal, literal->count - 1) - element(literal, 0);
    bool holds = rise != 0;
    for (int64_t i = 1; holds && i < literal->count; i++)
        holds = (element(literal, i) - element(literal, i - 1)) * rise >= 0;
    return holds;
}

static bool is_mirrored(const Literal *literal, int64_t first) {
    float allowed = 1e-5F * fabsf(element(literal, literal->count / 2));
    bool holds = fabsf(element(literal, first) - element(literal, literal->count / 2)) > allowed;
    for (int64_t i = first, j = literal->count - 1; holds && i < j; i++, j--)
        holds = fabsf(element(literal, i) - element(literal, j)) <= allowed;
    return holds;
}

// A periodic window has one more element in front.
bool is_window(const Literal *literal) {
    return is_long_vector(literal) && (is_mirrored(literal, 0) || is_mirrored(literal, 1));
}

bool is_unit_vector(const Literal *literal) {
    double squares = 0;
    bool is_vector = is_readable(literal) && long_axes(literal) <= 1;
    for (int64_t i = 0; is_vector && i < literal->count; i++)
        squares += pow(element(literal, i), 2);
    return fabs(squares - 1) < ROUNDING;
}

// ---- Waves

enum { POINTS = 6, MOST_LINES = 64 };

// Every sinusoid has x[i - 1] + x[i + 1] = c * x[i], where c is twice the cosine of its frequency.
// Returns c, infinity if the points do not fit one, and NaN if they are too small to tell.
static float wave_constant(const float *x, int count, float tolerance) {
    double product = 0, square = 0;
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = MAX(largest, fabsf(x[i]));
    for (int i = 1; i + 1 < count; i++) {
        product += (double)x[i] * (x[i - 1] + x[i + 1]);
        square += (double)x[i] * x[i];
    }
    if (largest < 1e-5F)
        return NAN;
    float c = (float)(product / square);
    for (int i = 1; i + 1 < count; i++)
        if (!(fabsf(x[i - 1] + x[i + 1] - c * x[i]) <= tolerance * largest))
            return INFINITY;
    return c;
}

// The first positions may be those of a class token or of padding.
static bool has_waves_along(const Literal *literal, int64_t length, int64_t step, float tolerance) {
    enum { FEWEST_POINTS = 4, FEWEST_EQUATIONS = 8, SPECIAL = 2 };
    int count = (int)MIN(length, POINTS);
    int64_t start = MIN(length - count, SPECIAL), lines = literal->count / length, equations = 0;
    float least = INFINITY, most = -INFINITY, x[POINTS];
    for (int64_t k = 0; count >= FEWEST_POINTS && k < MIN(lines, MOST_LINES); k++) {
        int64_t line = k * lines / MIN(lines, MOST_LINES);
        for (int i = 0; i < count; i++)
            x[i] = element(literal, (line / step * length + start + i) * step + line % step);
        float c = wave_constant(x, count, tolerance);
        if (isinf(c))
            return false;
        least = fminf(least, c);
        most = fmaxf(most, c);
        equations += isnan(c) ? 0 : count - 3;
    }
    return equations >= FEWEST_EQUATIONS && most - least > 5 * tolerance;
}

bool holds_waves(const Literal *literal) {
    if (!is_readable(literal) || long_axes(literal) < 2)
        return false;
    int64_t step = literal->count;
    for (size_t axis = 0; axis < literal->rank; axis++) {
        int64_t length = literal->dims[axis];
        step /= length;
        // Slow waves differ so little that they must fit closely.
        if (has_waves_along(literal, length, step, ROUNDING) ||
            has_waves_along(literal, length, step, 2e-5F))
            return true;
    }
    return false;
}

// ---- Filters

// The identity, a single tap, is how some learned filters start.
static bool is_symmetric_filter(const float *taps, int64_t count) {
    bool is_even = true, is_odd = true;
    int64_t nonzero = 0;
    for (int64_t i = 0; i < count; i++) {
        float allowed = 1e-5F * fabsf(taps[i]);
        is_even &= fabsf(taps[i] - taps[count - 1 - i]) <= allowed;
        is_odd &= fabsf(taps[i] + taps[count - 1 - i]) <= allowed;
        nonzero += taps[i] != 0;
    }
    return (is_even || is_odd) && nonzero != 1;
}

// Flat filters alone are learned ones at their start, unless they average or sum.
static bool is_telling_filter(const float *taps, int64_t count, bool may_pool) {
    for (int64_t i = 1; i < count; i++)
        if (taps[i] != taps[0])
            return true;
    return may_pool && (taps[0] == 1 || fabsf(taps[0] * (float)count - 1) < ROUNDING);
}

bool holds_symmetric_filters(const Literal *literal) {
    enum { FEWEST_TAPS = 3, MOST_TAPS = 4096 };
    if (!is_readable(literal) || literal->rank < 3)
        return false;
    int64_t count = literal->count / literal->dims[0] / literal->dims[1];
    float taps[MOST_TAPS];
    bool is_symmetric = count >= FEWEST_TAPS && count <= MOST_TAPS, is_telling = false;
    for (int64_t first = 0; is_symmetric && first < literal->count; first += count) {
        literal_read_floats(literal, first, count, taps);
        is_symmetric = is_symmetric_filter(taps, count);
        is_telling |=
            is_telling_filter(taps, count, literal->dims[0] == 1 || literal->dims[1] == 1);
    }
    return is_symmetric && is_telling;
}

// ---- Matrices

bool holds_sparse_weights(const Literal *literal) {
    enum { FEWEST = 64 };
    if (!is_readable(literal) || literal->count < FEWEST || long_axes(literal) != 2)
        return false;
    int64_t longest = 0, nonzero = table_nonzeros_of_one_sign(literal);
    for (size_t axis = 0; axis < literal->rank; axis++)
        longest = MAX(longest, literal->dims[axis]);
    return nonzero > longest && 2 * nonzero < literal->count; // so not the identity
}

// Returns the length of its rows, or 0 if it is no matrix that is large enough to tell.
static int64_t row_length(const Literal *literal) {
    enum { FEWEST = 16 };
    if (!is_readable(literal) || literal->count < FEWEST || long_axes(literal) != 2)
        return 0;
    size_t axis = literal->rank - 1;
    while (literal->dims[axis] == 1)
        axis--;
    return literal->dims[axis];
}

static bool are_alike(const Literal *literal, int64_t i, int64_t j) {
    return fabsf(element(literal, i) - element(literal, j)) <= 1e-5F * fabsf(element(literal, i));
}

bool holds_regular_weights(const Literal *literal) {
    enum { COMPARED = 64 };
    int64_t length = row_length(literal);
    bool is_symmetric = length && length == literal->count / length, is_banded = is_symmetric;
    for (int64_t i = 1; (is_symmetric || is_banded) && i < MIN(length, COMPARED); i++)
        for (int64_t j = 0; j < MIN(length, COMPARED); j++) {
            int64_t at = i * length + j;
            is_symmetric = is_symmetric && are_alike(literal, at, j * length + i);
            is_banded = is_banded && (j == 0 || are_alike(literal, at, at - length - 1));
        }
    return (is_symmetric || is_banded) && table_nonzeros_of_one_sign(literal) > length &&
           !is_uniform(literal);
}

bool holds_selections(const Literal *literal) {
    return row_length(literal) && all_pass(literal, is_bit, 1) && !is_uniform(literal);
}

bool is_identity(const Literal *literal) {
    int64_t length = row_length(literal), ones = length ? MIN(length, literal->count / length) : 0;
    bool holds = ones > 0;
    for (int64_t i = 0; holds && i < ones; i++)
        holds = element(literal, i * length + i) == 1;
    return holds && table_nonzeros_of_one_sign(literal) == ones;
}
