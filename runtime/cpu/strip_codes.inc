// The part of strip.inc that reads panels of codes: dequantize_panel() and add_codes().

typedef int32_t Integers __attribute__((vector_size(sizeof(Vector))));
typedef uint32_t Words __attribute__((vector_size(sizeof(Vector))));

#define FOR_VECTORS UNROLLED for (int64_t j = 0; j < TILE_VECTORS; j++)

PART Words load_words(const uint32_t *from) {
    Words words;
    memcpy(&words, from, sizeof words);
    return words;
}

PART Vector as_floats(Words numbers) {
    return __builtin_convertvector((Integers)numbers, Vector);
}

PART Vector load_scales(const CodePanel *panel, int64_t block, int64_t j) {
    return load_panel(panel->scales, panel->scale_type, block * PANEL_WIDTH + j * LANES);
}

PART Vector load_zeros(const CodePanel *panel, int64_t block, int64_t j) {
    return load_panel(panel->zeros, panel->zero_type, block * panel->zeros_step + j * LANES);
}

// The minifloats in the top bits of the words. A subnormal one is first read as if it had a leading
// 1, since arithmetic on fp32's own subnormal numbers can be very slow.
PART Vector minifloats_of(const CodePanel *panel, Words words, unsigned bits) {
    const uint32_t sign = 1U << 31, magnitude = sign - (sign >> (bits - 1));
    Words rebiased =
        ((words & magnitude) >> (8 - panel->exponent_bits)) + (Words)splat(panel->least_normal / 2);
    Vector subnormal = multiply_add((Vector)rebiased, splat(2), splat(-panel->least_normal));
    return (Vector)((Words)at_most((Vector)rebiased, subnormal) | (words & sign));
}

// The codes' values at step `k` of the depth.
PART Vector load_values(const CodePanel *panel, unsigned bits, bool is_float, int64_t k,
                        int64_t j) {
    size_t at = (size_t)k * bits;
    Words words = load_words(panel->words + at / 32 * PANEL_WIDTH + j * LANES);
    return is_float ? minifloats_of(panel, words << (uint32_t)(32 - bits - at % 32), bits)
                    : as_floats(words >> (uint32_t)(at % 32) & ((1U << bits) - 1));
}

TARGET static void dequantize_panel(float *to, const CodePanel *given, int64_t first,
                                    int64_t depth) {
    const CodePanel panel = *given; // a copy, which no store can alias
    for (int64_t k = first, block = first / panel.block; k < first + depth; block++) {
        Vector scales[TILE_VECTORS], zeros[TILE_VECTORS];
        FOR_VECTORS scales[j] = load_scales(&panel, block, j);
        FOR_VECTORS zeros[j] = load_zeros(&panel, block, j);
        for (int64_t end = MIN((block + 1) * panel.block, first + depth); k < end; k++)
            FOR_VECTORS {
                Vector values = load_values(&panel, panel.bits, panel.exponent_bits, k, j);
                store(to + (k - first) * PANEL_WIDTH + j * LANES, (values - zeros[j]) * scales[j]);
            }
    }
    if (panel.rounded_to)
        round_through(panel.rounded_to, to, depth * PANEL_WIDTH);
}

// Code `i` of each word, less the zero point. An integer is converted where it lies and then scaled
// down, which is exact and saves a shift. The last would be taken for a sign.
PART Vector level_of(const CodePanel *panel, Words words, unsigned bits, bool is_float, unsigned i,
                     Vector negated_zeros) {
    if (is_float)
        return minifloats_of(panel, words << (32 - (i + 1) * bits), bits) + negated_zeros;
    if ((i + 1) * bits == 32)
        return as_floats(words >> i * bits) + negated_zeros;
    return multiply_add(as_floats(words & ((1U << bits) - 1) << i * bits),
                        splat(1.0F / (float)(1U << i * bits)), negated_zeros);
}

// Adds the steps from `k` to `end`, which lie in one block, and scales their sum once. A single row
// has two sums that take turns, since each must wait for its last addition.
PART void add_block(Sums sums, int rows, const Strip *strip, unsigned bits, bool is_float,
                    const float *a, int64_t block, int64_t k, int64_t end) {
    enum { WORDS_AHEAD = 512 };
    const CodePanel *panel = strip->codes;
    const unsigned per_word = 32 / bits, turns = rows == 1 ? 2 : 1;
    Vector negated_zeros[TILE_VECTORS];
    FOR_VECTORS negated_zeros[j] = -load_zeros(panel, block, j);
    Sums parts;
    FOR_SUMS((int64_t)rows * turns) parts[i][j] = splat(0);
    a += k - strip->first_step;
    const uint32_t *words = panel->words + (size_t)k / per_word * PANEL_WIDTH;
    for (; k + per_word <= end; k += per_word, a += per_word, words += PANEL_WIDTH) {
        __builtin_prefetch(words + WORDS_AHEAD);
        _Pragma("GCC unroll 16") for (unsigned step = 0; step < per_word; step++)
            FOR_VECTORS {
                Vector level = level_of(panel, load_words(words + j * LANES), bits, is_float, step,
                                        negated_zeros[j]);
                UNROLLED for (int64_t i = 0; i < rows; i++) {
                    Vector *part = &parts[i + step % turns][j];
                    *part = multiply_add(splat(a[i * strip->a_stride + step]), level, *part);
                }
            }
    }
    for (; k < end; k++, a++)
        FOR_SUMS(rows) {
            Vector level = load_values(panel, bits, is_float, k, j) + negated_zeros[j];
            parts[i][j] = multiply_add(splat(a[i * strip->a_stride]), level, parts[i][j]);
        }
    if (turns == 2)
        FOR_VECTORS parts[0][j] += parts[1][j];
    FOR_SUMS(rows) sums[i][j] = multiply_add(parts[i][j], load_scales(panel, block, j), sums[i][j]);
}

PART void add_codes(Sums sums, int rows, const Strip *strip, unsigned bits, bool is_float,
                    const float *a) {
    int64_t k = strip->first_step, end = k + strip->depth, length = strip->codes->block;
    for (int64_t block = k / length; k < end; k = ++block * length)
        add_block(sums, rows, strip, bits, is_float, a, block, k, MIN((block + 1) * length, end));
}
