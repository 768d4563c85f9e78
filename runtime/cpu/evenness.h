// Whether a convolution can bear the rounding of Winograd's larger tiles. That is relative to the
// largest pixel of a tile, even for results whose windows do not hold that pixel.
#pragma once

#include "runtime/cpu/layer.h"

// False beside silence, a mask's holes or a far larger value, and for filters that count.
bool bears_large_tiles(const Layer *layer);
