// Pack and Unpack. Along an axis, a group of small codes is the digits of one number, and those
// numbers lie end to end in a row of words, least significant bit first.
#include "base/parallel.h"
#include "ops/layers/expect.h"
#include "ops/movement/arguments.h"
#include "ops/reduce/panel.h"

typedef struct {
    int64_t radix, group_size;
    uint64_t numbers; // that a group can make
    int width;        // of one, in bits
} Code;

static int64_t attribute_between(const Node *node, const char *name, int64_t least, int64_t most) {
    int64_t value = attr_int(node, name, 0);
    if (value < least || value > most)
        fail("attribute '%s' must be between %" PRId64 " and %" PRId64 ", but is %" PRId64, name,
             least, most, value);
    return value;
}

static Code code_of(const Node *node) {
    bool has_bits = attr_find(node, "bits");
    if (has_bits != !attr_find(node, "radix") || has_bits != !attr_find(node, "group_size"))
        fail("either attribute 'bits' must be given, or both 'radix' and 'group_size'");
    Code code = has_bits ? (Code){1 << attribute_between(node, "bits", 1, 8), 1}
                         : (Code){attribute_between(node, "radix", 2, 256),
                                  attribute_between(node, "group_size", 1, 62)};
    int64_t numbers = 1;
    for (int64_t i = 0; i < code.group_size; i++)
        if (__builtin_mul_overflow(numbers, code.radix, &numbers))
            fail("a group of %" PRId64 " codes of radix %" PRId64 " does not fit in an int64",
                 code.group_size, code.radix);
    code.numbers = (uint64_t)numbers;
    code.width = 64 - __builtin_clzll(code.numbers - 1);
    return code;
}

static int packed_axis(const OpCall *call) {
    return axis_of(attr_int(call->node, "axis", -1), call->in[0]->shape.rank);
}

static int64_t divide_rounding_up(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static int64_t words_for(const Node *node, int64_t count, DType word) {
    Code code = code_of(node);
    int64_t bits = dim_product(divide_rounding_up(count, code.group_size), code.width);
    return divide_rounding_up(bits, dtype_bits(word));
}

typedef struct {
    Code code;
    const Tensor *codes, *words;
    AxisView view; // of the codes
    int64_t row_words;
} Packing;

// A row of words as a stream of bits. Those that are in transit lie in the low end of `pending`.
typedef struct {
    uint8_t *codes;
    char *word;
    int word_bits, pending_count;
    int64_t word_step; // in bytes
    unsigned __int128 pending;
} PackedRow;

static PackedRow row_at(const Packing *job, int64_t row) {
    int64_t inner = job->view.inner, outer = row / inner, column = row % inner;
    int word_bits = (int)dtype_bits(job->words->dtype);
    return (PackedRow){element_at(job->codes, outer * job->view.length * inner + column),
                       element_at(job->words, outer * job->row_words * inner + column), word_bits,
                       .word_step = inner * word_bits / 8};
}

static void for_rows(const OpCall *call, const Tensor *codes, const Tensor *words,
                     ParallelBody *body) {
    int axis = packed_axis(call);
    Packing job = {code_of(call->node), codes, words, view_along(&codes->shape, axis),
                   words->shape.dims[axis]};
    parallel_for(job.view.outer * job.view.inner, grain_for(job.view.length), body, &job);
}

// ---- Pack

static void pack_shape(const OpCall *call) {
    DType word = call->out[0]->dtype;
    if (word != DTYPE_U8 && word != DTYPE_U32)
        fail("attribute 'output_type' must be uint8 or uint32, but is %s", dtype_name(word));
    shape_like_input(call);
    int64_t *dim = &call->out[0]->shape.dims[packed_axis(call)];
    *dim = words_for(call->node, *dim, word);
}

static inline void write_word(PackedRow *row) {
    if (row->word_bits == 8)
        *(uint8_t *)row->word = (uint8_t)row->pending;
    else
        *(uint32_t *)row->word = (uint32_t)row->pending;
    row->word += row->word_step;
    row->pending >>= row->word_bits;
    row->pending_count -= row->word_bits;
}

static void pack_rows(void *context, int64_t begin, int64_t end) {
    const Packing job = *(const Packing *)context;
    for (int64_t r = begin; r < end; r++) {
        PackedRow row = row_at(&job, r);
        for (int64_t first = 0; first < job.view.length; first += job.code.group_size) {
            int64_t number = 0;
            for (int64_t i = MIN(first + job.code.group_size, job.view.length); i-- > first;) {
                int digit = row.codes[i * job.view.inner];
                if (digit >= job.code.radix)
                    fail("code %d is out of range for radix %" PRId64, digit, job.code.radix);
                number = number * job.code.radix + digit;
            }
            row.pending |= (unsigned __int128)number << row.pending_count;
            for (row.pending_count += job.code.width; row.pending_count >= row.word_bits;)
                write_word(&row);
        }
        if (row.pending_count > 0)
            write_word(&row);
    }
}

static void pack_run(const OpCall *call) {
    for_rows(call, call->in[0], call->out[0], pack_rows);
}

const OpDef op_Pack = {"Pack", .precision = CLASS_FOLLOW,
                       .result = {.attribute = "output_type", .fallback = DTYPE_U8},
                       .shape = pack_shape, .run = pack_run};

// ---- Unpack

static void unpack_shape(const OpCall *call) {
    require_count(call->in[1], "count", 1);
    int axis = packed_axis(call);
    int64_t count = sizes_from_input(call->in[1], "count").dims[0];
    Shape shape = call->in[0]->shape;
    int64_t words = words_for(call->node, count, call->in[0]->dtype);
    if (shape.dims[axis] != words)
        fail("%" PRId64 " codes take %" PRId64 " words, but axis %d of X has %" PRId64, count,
             words, axis, shape.dims[axis]);
    shape.dims[axis] = count;
    call->out[0]->shape = shape;
}

static inline uint64_t read_bits(PackedRow *row, int width) {
    for (; row->pending_count < width; row->pending_count += row->word_bits) {
        uint32_t word = row->word_bits == 8 ? *(uint8_t *)row->word : *(uint32_t *)row->word;
        row->pending |= (unsigned __int128)word << row->pending_count;
        row->word += row->word_step;
    }
    uint64_t bits = (uint64_t)row->pending & ((UINT64_C(1) << width) - 1);
    row->pending >>= width;
    row->pending_count -= width;
    return bits;
}

static void unpack_rows(void *context, int64_t begin, int64_t end) {
    const Packing job = *(const Packing *)context;
    uint64_t radix = (uint64_t)job.code.radix;
    for (int64_t r = begin; r < end; r++) {
        PackedRow row = row_at(&job, r);
        for (int64_t first = 0; first < job.view.length; first += job.code.group_size) {
            uint64_t number = read_bits(&row, job.code.width);
            if (number >= job.code.numbers)
                fail("X holds %" PRIu64 ", which no %" PRId64 " codes of radix %" PRIu64 " make",
                     number, job.code.group_size, radix);
            for (int64_t i = first; i < MIN(first + job.code.group_size, job.view.length); i++) {
                uint64_t rest = job.code.group_size > 1 ? number / radix : 0; // dividing is slow
                row.codes[i * job.view.inner] = (uint8_t)(number - rest * radix);
                number = rest;
            }
        }
    }
}

static void unpack_run(const OpCall *call) {
    for_rows(call, call->out[0], call->in[0], unpack_rows);
}

const OpDef op_Unpack = {"Unpack", .precision = CLASS_FOLLOW, .shape = unpack_shape,
                         .shape_inputs = INPUT(1), .run = unpack_run};
