// A counter-based generator: number i of a stream is a hash of the stream's key and i. So any
// thread can draw any part of it, and results do not depend on how the work is split.
#pragma once

#include "ops/op.h"

typedef struct {
    uint64_t key;
    bool is_constant; // see seed.h
} Stream;

Stream stream_of_seed(uint64_t seed);
// The same at every call if the node has a `seed` attribute, and a new one at each if not.
Stream stream_for(const OpCall *call);
// Numbers [first, first + count) of the stream, each uniform on [0, 1).
void stream_draw(Stream stream, int64_t first, int64_t count, double *numbers);

// Kernels work on blocks of fp64, so that one loop serves every type. A block of an odd count has
// one number more, for rules that take them in pairs.
enum { BLOCK_SIZE = 512 };

typedef struct {
    int64_t first, count;       // which elements of the result these are
    double numbers[BLOCK_SIZE]; // come as the stream's, and leave as the result's
} Block;

typedef void BlockRule(const void *context, Block *block);

// Fills output 0, in parallel, with what the rule makes of the call's stream.
void fill_randomly(const OpCall *call, BlockRule *rule, const void *context);
// Reads the elements of a tensor that match the block.
void block_read(const Block *block, const Tensor *tensor, double *elements);
