// The innermost loops of fp32 matrix products and depthwise convolutions, once for each instruction
// set.
#pragma once

#include "ops/linear/matrix.h"
#include "runtime/cpu/finish.h"
#include "runtime/isa.h"

enum { CACHE_LINE = 64, MOST_UPCOMING = 4 };

// Fewer fp32 elements than these stay in the last cache, and fetching them ahead only costs time.
enum { CACHED_ELEMENTS = 1 << 21 };

typedef struct {
    const char *first;
    int64_t count, step; // the step is in bytes
    int64_t extent;      // if set, so many bytes are wanted at each step
} CacheLines;

static inline CacheLines lines_of(const float *floats, int64_t count) {
    return (CacheLines){(const char *)floats, count * (int64_t)sizeof(float) / CACHE_LINE,
                        CACHE_LINE};
}

// A panel of quantised weights. A word holds a column's codes for several steps of the depth, and
// integer codes count from 0.
typedef struct {
    const uint32_t *words;      // [depth / codes per word][panel_width]
    const void *scales, *zeros; // [blocks][panel_width], of fp32 or a half type
    int64_t size;               // in bytes. The next panel lies so much further
    int64_t block;              // the whole depth, or a multiple of MOST_CODES_PER_WORD
    int64_t zeros_step;         // 0 if all blocks have the same
    unsigned bits;              // 2, 4 or 8
    unsigned exponent_bits;     // of a minifloat, whose codes are all taken as finite; else 0
    float least_normal;
    DType scale_type, zero_type, rounded_to;
} CodePanel;

// Over so few rows, codes are multiplied as they are decoded, and never stored as floats.
enum { MOST_CODES_PER_WORD = 16, MOST_DECODING_ROWS = 4 };

static inline CodePanel code_panel_at(const CodePanel *first, int64_t number) {
    CodePanel panel = *first;
    panel.words += number * first->size / (int64_t)sizeof *panel.words;
    panel.scales = (const char *)panel.scales + number * first->size;
    panel.zeros = (const char *)panel.zeros + number * first->size;
    return panel;
}

// A panel's worth of the result's columns, for any number of rows.
typedef struct {
    int64_t rows, depth;
    const float *a;
    int64_t a_stride;
    const void *panel; // [depth][panel_width]
    DType panel_type;  // fp32 or a half type
    float *c;
    int64_t c_stride;
    bool accumulate;
    bool is_half_wide;    // it has only the first half of the columns. Not for codes
    const Finish *finish; // null if more of the depth is to come
    // What later strips will use. Fetching it meanwhile hides the latency of memory.
    CacheLines upcoming[MOST_UPCOMING];
    int upcoming_count;
    const void *next_panel; // the same for a single tile of rows: as large as `panel`, or null
    bool is_cached;         // the panel is read again and again, so memory does not bound few rows
    // In place of `panel`: weights that are not rounded, from a step on that starts a word.
    const CodePanel *codes;
    int64_t first_step;
    // If these are several, an fp32 panel has `depth` steps for each, and in a they lie so far
    // apart.
    int64_t pieces, piece_step;
} Strip;

// Neighbouring pixels of a depthwise convolution that have the same taps. Steps count elements.
typedef struct {
    int64_t pixels, channels; // the channels fill a panel at least
    int64_t tap_rows, tap_columns;
    const float *x; // under the first tap of the first pixel
    int64_t pixel_step, row_step, column_step;
    const float *weights; // of the first tap
    int64_t weights_row_step;
    float *y;
    Finish finish;
    CacheLines upcoming;
} PixelRun;

// Copies the top left corner of a matrix of fp32 or halves into rows of fp32.
typedef void BlockCopy(float *to, int64_t to_stride, Matrix from, int64_t rows, int64_t columns);

BlockCopy copy_block_avx2;

typedef struct {
    const char *name;               // for the profile
    int64_t tile_rows, panel_width; // of the sums that it keeps in registers
    bool widens_for_free;           // on other units than those that multiply
    void (*multiply)(const Strip *strip);
    void (*convolve)(const PixelRun *run);
    BlockCopy *copy;
    // Makes an fp32 panel of some steps of the depth.
    void (*dequantize)(float *to, const CodePanel *panel, int64_t first, int64_t depth);
    void (*multiply_thin)(const Product *product); // one that fits_thin_kernel(), on this thread
} StripKernel;

// Few rows of fp32 by a narrow b that is read where it lies, as in a decoder's attention.
static inline bool fits_thin_kernel(const Product *product) {
    enum { MOST_ROWS = 8, HEAD_SIZE = 256, LONGEST_SIDE = 1 << 13 };
    return product->rows <= MOST_ROWS && MIN(product->columns, product->depth) <= HEAD_SIZE &&
           MAX(product->columns, product->depth) <= LONGEST_SIDE &&
           matrix_dtype(product->a) == DTYPE_F32 && product->a.column_stride == 1 &&
           (product->b.column_stride == 1 || product->b.row_stride == 1);
}

enum { WIDEST_PANEL = 32 };

static inline CacheLines lines_of_codes(const StripKernel *kernel, CodePanel panel, int64_t first,
                                        int64_t depth) {
    int64_t step = kernel->panel_width * panel.bits / 8;
    return (CacheLines){(const char *)panel.words + first * step, depth * step / CACHE_LINE,
                        CACHE_LINE};
}

// Each is null unless its instruction set is in use.
const StripKernel *strip_kernel_avx512(void);
const StripKernel *strip_kernel_avx2(void);
const StripKernel *strip_kernel_plain(void);

static inline const StripKernel *best_strip_kernel(void) {
    const StripKernel *kernel = strip_kernel_avx512();
    kernel = kernel ? kernel : strip_kernel_avx2();
    return kernel ? kernel : strip_kernel_plain();
}
