// The matrices are Toom and Cook's, for the points named and infinity. Those of F(4, 3) and F(4, 4)
// are the eighths and quarters that magnify rounding errors least. The taps are mapped most often,
// so each point's factor is left to the sums.
#include "runtime/cpu/winograd_maps.h"

#include <string.h>

#include "base/vectorize.h"

typedef struct {
    int rows, columns;
    float at[MOST_AXIS_POINTS][MOST_AXIS_POINTS];
    float scales[MOST_AXIS_POINTS]; // of the columns, if it has them
} Table;

// clang-format off
static const Table PIXELS_1_1 = {1, 1, {{1}}}, TAPS_1_1 = {1, 1, {{1}}}, SUMS_1_1 = {1, 1, {{1}}};

// 0, 1 and -1
static const Table PIXELS_2_3 = {4, 4, {{1, 0, -1}, {0, 1, 1}, {0, -1, 1}, {0, -1, 0, 1}}};
static const Table TAPS_2_3 = {4, 3, {{1}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}}};
static const Table SUMS_2_3 = {2, 4, {{1, 1, 1}, {0, 1, -1, 1}}, {1, 0.5f, 0.5f, 1}};

// 0, 5/8, 3/2 and their negatives
static const Table PIXELS_4_3 = {6, 6, {
    {225 / 256.f,           0, -169 / 64.f,           0, 1},
    {          0,  -45 / 32.f,    -9 / 4.f,     5 / 8.f, 1},
    {          0,   45 / 32.f,    -9 / 4.f,    -5 / 8.f, 1},
    {          0, -75 / 128.f,  -25 / 64.f,     3 / 2.f, 1},
    {          0,  75 / 128.f,  -25 / 64.f,    -3 / 2.f, 1},
    {          0, 225 / 256.f,           0, -169 / 64.f, 0, 1}}};
static const Table TAPS_4_3 = {6, 3, {
    {1},
    {1,  5 / 8.f, 25 / 64.f},
    {1, -5 / 8.f, 25 / 64.f},
    {1,  3 / 2.f,   9 / 4.f},
    {1, -3 / 2.f,   9 / 4.f},
    {0,        0,         1}}};
static const Table SUMS_4_3 = {4, 6, {
    {1,           1,            1,        1,         1},
    {0,     5 / 8.f,     -5 / 8.f,  3 / 2.f,  -3 / 2.f},
    {0,   25 / 64.f,    25 / 64.f,  9 / 4.f,   9 / 4.f},
    {0, 125 / 512.f, -125 / 512.f, 27 / 8.f, -27 / 8.f, 1}},
    {256 / 225.f, -2048 / 2975.f, -2048 / 2975.f, 128 / 1071.f, 128 / 1071.f, 1}};

// 1/4, 3/4, 7/4 and their negatives
static const Table PIXELS_4_4 = {7, 7, {
    { 441 / 1024.f, 441 / 256.f,  -29 / 32.f, -29 / 8.f,    1 / 4.f, 1},
    {-441 / 1024.f, 441 / 256.f,   29 / 32.f, -29 / 8.f,   -1 / 4.f, 1},
    { 147 / 1024.f,  49 / 256.f,  -75 / 32.f, -25 / 8.f,    3 / 4.f, 1},
    {-147 / 1024.f,  49 / 256.f,   75 / 32.f, -25 / 8.f,   -3 / 4.f, 1},
    {  63 / 1024.f,   9 / 256.f,  -35 / 32.f,  -5 / 8.f,    7 / 4.f, 1},
    { -63 / 1024.f,   9 / 256.f,   35 / 32.f,  -5 / 8.f,   -7 / 4.f, 1},
    {-441 / 4096.f,           0, 499 / 256.f,         0, -59 / 16.f, 0, 1}}};
static const Table TAPS_4_4 = {7, 4, {
    {1,  1 / 4.f,  1 / 16.f,    1 / 64.f},
    {1, -1 / 4.f,  1 / 16.f,   -1 / 64.f},
    {1,  3 / 4.f,  9 / 16.f,   27 / 64.f},
    {1, -3 / 4.f,  9 / 16.f,  -27 / 64.f},
    {1,  7 / 4.f, 49 / 16.f,  343 / 64.f},
    {1, -7 / 4.f, 49 / 16.f, -343 / 64.f},
    {0,        0,         0,           1}}};
static const Table SUMS_4_4 = {4, 7, {
    {       1,         1,         1,          1,          1,           1},
    { 1 / 4.f,  -1 / 4.f,   3 / 4.f,   -3 / 4.f,    7 / 4.f,    -7 / 4.f},
    {1 / 16.f,  1 / 16.f,  9 / 16.f,   9 / 16.f,  49 / 16.f,   49 / 16.f},
    {1 / 64.f, -1 / 64.f, 27 / 64.f, -27 / 64.f, 343 / 64.f, -343 / 64.f, 1}},
    {4 / 3.f, -4 / 3.f, -8 / 15.f, 8 / 15.f, 4 / 105.f, -4 / 105.f, 1}};
// clang-format on

// Unrolled, the tables' zeros and ones cost nothing.
#ifdef __SANITIZE_ADDRESS__
#define FOR_EACH(i, count) for (int i = 0; i < (count); i++)
#else
#define FOR_EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)
#endif

// Every other term comes first, since the rows of opposite points can then share that sum.
INLINED void combine(Lanes *sum, const Table *table, int row, const Lanes *terms) {
    int shared = table->columns == MOST_AXIS_POINTS;
    *sum = -(Lanes){0};
    FOR_EACH(half, 2)
    FOR_EACH(i, table->columns) {
        int k = table->columns - 1 - i;
        float factor = table->at[row][k] * (table->scales[0] != 0 ? table->scales[k] : 1);
        if ((k + shared) % 2 == half && factor != 0)
            *sum += factor * terms[k];
    }
}

// The last vector may overlap the one before it.
INLINED void map(const Table *down, const Table *across, Planes to, const float *const *from,
                 int64_t first, int64_t count) {
    for (int64_t next = 0; next < count; next += MAP_LANES) {
        int64_t at = next < count - MAP_LANES ? next : count - MAP_LANES;
        Lanes row[MOST_AXIS_POINTS], columns[MOST_AXIS_POINTS][MOST_AXIS_POINTS], result;
        FOR_EACH(i, down->columns) {
            FOR_EACH(j, across->columns)
            row[j] = *(const LooseLanes *)(from[i * across->columns + j] + first + at);
            FOR_EACH(j, across->rows) combine(&columns[j][i], across, j, row);
        }
        FOR_EACH(j, across->rows)
        FOR_EACH(i, down->rows) {
            combine(&result, down, i, columns[j]);
            *(LooseLanes *)(to.data + (i * across->rows + j) * to.plane_size + at) = result;
        }
    }
}

#define MAP(table, down, across)                                                                   \
    VECTORIZED static void table##_##down##_##across(Planes to, const float *const *from,          \
                                                     int64_t first, int64_t count) {               \
        map(&table##_##down, &table##_##across, to, from, first, count);                           \
    }
#define DEFINE_MAPS(down, across)                                                                  \
    MAP(PIXELS, down, across) MAP(TAPS, down, across) MAP(SUMS, down, across)
#define MAPS(down, across) PIXELS_##down##_##across, TAPS_##down##_##across, SUMS_##down##_##across

DEFINE_MAPS(2_3, 2_3)
DEFINE_MAPS(4_3, 4_3)
DEFINE_MAPS(1_1, 4_3)
DEFINE_MAPS(1_1, 4_4)

const Scheme SCHEMES[] = {
    {{2, 3, 4}, {2, 3, 4}, true, MAPS(2_3, 2_3)},
    {{4, 3, 6}, {4, 3, 6}, false, MAPS(4_3, 4_3)},
    {{1, 1, 1}, {4, 3, 6}, false, MAPS(1_1, 4_3)},
    {{1, 1, 1}, {4, 4, 7}, false, MAPS(1_1, 4_4)},
};
