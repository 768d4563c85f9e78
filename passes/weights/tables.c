// Learned weights look like noise: they have both signs, few repeats, and no likeness to their
// neighbours. Each test here sees that within the first elements, so a large weight is not read.
#include "passes/weights/tables.h"

#include <math.h>

#include "ops/tensor.h"
#include "passes/weights/formulas.h"

enum { PIECE = 64 };

// Reads up to PIECE elements from `first` on, and returns their number.
static int read_piece(const Literal *literal, int64_t first, float *piece) {
    int count = (int)MIN(literal->count - first, PIECE);
    literal_read_floats(literal, first, count, piece);
    return count;
}

int64_t table_nonzeros_of_one_sign(const Literal *literal) {
    enum { LONG_PIECE = 256 * PIECE };
    float piece[LONG_PIECE];
    int64_t positive = 0, negative = 0;
    for (int64_t first = 0, count = 0; first < literal->count; first += count) {
        count = MIN(literal->count - first, first ? LONG_PIECE : PIECE);
        literal_read_floats(literal, first, count, piece);
        for (int64_t i = 0; i < count; i++) {
            positive += piece[i] > 0;
            negative += piece[i] < 0;
        }
        if (positive && negative)
            return -1;
    }
    return positive + negative;
}

static bool is_readable(const Literal *literal) {
    return !literal->sparse_values && dtype_in(literal->dtype, MIXED_FLOATS);
}

bool table_has_one_sign(const Literal *literal) {
    return is_readable(literal) && table_nonzeros_of_one_sign(literal) >= 0;
}

// As a bank of mel filters is. Pruned weights have both signs.
static bool is_sparse_and_of_one_sign(const Literal *literal) {
    int64_t nonzero = table_nonzeros_of_one_sign(literal);
    return nonzero > 0 && 2 * nonzero < literal->count;
}

// As a symmetric filter has. So have weights of a few bits, but those are large and mix channels.
static bool has_few_magnitudes(const Literal *literal) {
    enum { MOST_MAGNITUDES = 32, REPEATS = 4, LARGEST_FILTER = 1024, MOST_COLOURS = 3 };
    bool is_depthwise = literal->rank > 2 && literal->dims[1] <= MOST_COLOURS;
    if (literal->count > LARGEST_FILTER && !is_depthwise)
        return false;
    float known[MOST_MAGNITUDES + 1], piece[PIECE];
    int64_t distinct = 0, most = MIN(literal->count / REPEATS, MOST_MAGNITUDES);
    for (int64_t first = 0; first < literal->count; first += PIECE)
        for (int i = 0, count = read_piece(literal, first, piece); i < count; i++) {
            int64_t at = 0;
            while (at < distinct && known[at] != fabsf(piece[i]))
                at++;
            known[at] = fabsf(piece[i]);
            if (at == distinct && ++distinct > most)
                return false;
        }
    return true;
}

// Looks at the middle of a line, where a window is not zero. For noise, the steps between
// neighbours have twice the variance of the elements.
static bool is_smooth(const Literal *literal, int64_t first, int64_t stride, int64_t length) {
    enum { SHORTEST_LINE = 24 };
    static const double SMOOTH = 0.25;
    int64_t count = MIN(length, PIECE);
    double sum = 0, squares = 0, steps = 0;
    float previous = 0, element = 0;
    for (int64_t i = 0; length >= SHORTEST_LINE && i < count; i++, previous = element) {
        literal_read_floats(literal, first + ((length - count) / 2 + i) * stride, 1, &element);
        sum += element;
        squares += (double)element * element;
        steps += i ? pow(element - previous, 2) : 0;
    }
    return squares > 0 && (steps == 0 || steps < SMOOTH * (squares - sum * sum / (double)count));
}

// A basis begins with its slowest waves, though the very first may be zero.
static bool has_smooth_line(const Literal *literal) {
    int64_t rows = literal->rank ? literal->dims[0] : 1, columns = literal->count / rows;
    for (int64_t line = 0; line < 2; line++)
        if ((line < rows && is_smooth(literal, line * columns, 1, columns)) ||
            (line < columns && is_smooth(literal, line, columns, rows)))
            return true;
    return false;
}

bool table_is_fixed(const Literal *literal) {
    return literal->count < FEWEST_LEARNED ||
           (is_readable(literal) && (has_few_magnitudes(literal) || has_smooth_line(literal) ||
                                     is_sparse_and_of_one_sign(literal) || holds_waves(literal) ||
                                     holds_symmetric_filters(literal)));
}
