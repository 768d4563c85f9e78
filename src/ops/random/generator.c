// The hash is SplitMix64's (Steele, Lea and Flood), applied to an arithmetic sequence.
#include "ops/random/generator.h"

#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/random/seed.h"

static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;

static inline uint64_t mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

Stream stream_of_seed(uint64_t seed) {
    return (Stream){mix(seed + GOLDEN_RATIO)};
}

Stream stream_for(const OpCall *call) {
    const Attribute *attribute = attr_find(call->node, "seed");
    uint64_t seed = call->seed;
    if (!attribute && seed == CONSTANT_SEED)
        return (Stream){.is_constant = true};
    if (attribute && attribute->kind == ATTR_INT) {
        seed = (uint64_t)attribute->ints[0];
    } else if (attribute) {
        double number = attr_float(call->node, "seed", 0);
        memcpy(&seed, &number, sizeof seed);
    }
    return stream_of_seed(seed);
}

VECTORIZED static void draw(uint64_t start, int64_t count, double *numbers) {
    for (int64_t i = 0; i < count; i++) {
        // 52 random bits under the exponent of 1 are a number in [1, 2).
        uint64_t bits = mix(start + (uint64_t)i * GOLDEN_RATIO) >> 12 | (uint64_t)1023 << 52;
        double number;
        memcpy(&number, &bits, sizeof number);
        numbers[i] = number - 1;
    }
}

void stream_draw(Stream stream, int64_t first, int64_t count, double *numbers) {
    draw(stream.key + (uint64_t)first * GOLDEN_RATIO, count, numbers);
    for (int64_t i = 0; stream.is_constant && i < count; i++)
        numbers[i] = 0.96875;
}

void block_read(const Block *block, const Tensor *tensor, double *elements) {
    convert_elements(DTYPE_F64, elements, tensor->dtype, element_at(tensor, block->first),
                     block->count);
}

typedef struct {
    const Tensor *result;
    Stream stream;
    BlockRule *rule;
    const void *context;
} Fill;

static void fill_blocks(void *context, int64_t begin, int64_t end) {
    const Fill *fill = context;
    Block block;
    for (int64_t i = begin; i < end; i++) {
        block.first = i * BLOCK_SIZE;
        block.count = MIN(BLOCK_SIZE, tensor_count(fill->result) - block.first);
        stream_draw(fill->stream, block.first, block.count + block.count % 2, block.numbers);
        fill->rule(fill->context, &block);
        convert_elements(fill->result->dtype, element_at(fill->result, block.first), DTYPE_F64,
                         block.numbers, block.count);
    }
}

void fill_randomly(const OpCall *call, BlockRule *rule, const void *context) {
    enum { WORK_PER_BLOCK = 8 * BLOCK_SIZE };
    Fill fill = {call->out[0], stream_for(call), rule, context};
    int64_t blocks = (tensor_count(fill.result) + BLOCK_SIZE - 1) / BLOCK_SIZE;
    parallel_for(blocks, grain_for(WORK_PER_BLOCK), fill_blocks, &fill);
}
