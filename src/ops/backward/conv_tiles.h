// Some samples of a convolution's images or results, as a backend works on them.
#pragma once

#include "ops/backward/conv.h"

// [samples, plane, channels], in fp32.
typedef struct {
    float *data;
    int64_t samples, plane, channels;
} ConvTile;

// The tensor is [batch, channels, plane] of fp32 or a half type, and `first` is a sample of it.
void conv_tile_load(const ConvTile *tile, const Tensor *tensor, int64_t first);
void conv_tile_store(const ConvTile *tile, const Tensor *tensor, int64_t first,
                     const float *bias); // the bias may be null

// The weights' gradient from two tiles, by role: [taps, outputs, inputs] for one group, and
// [taps, channels] for a group for each channel.
void correlate_by_taps(float *sums, bool accumulates, const ConvTile *tiles,
                       const WindowTable *table, bool is_depthwise);
