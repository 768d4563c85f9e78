#include "runtime/cpu/winograd_results.h"

typedef int32_t LaneBits __attribute__((vector_size(sizeof(Lanes))));

INLINED void replace_where(Lanes *values, const LaneBits *condition, float other) {
    *values =
        (Lanes)(((LaneBits)*values & ~*condition) | ((LaneBits)(other - (Lanes){0}) & *condition));
}

INLINED void add_and_clamp(Lanes *values, const Finish *finish, int64_t element) {
    if (finish->residual)
        *values += *(const LooseLanes *)(finish->residual + element);
    if (finish->low > -INFINITY || finish->high < INFINITY) {
        LaneBits is_low = *values < finish->low;
        replace_where(values, &is_low, finish->low);
        LaneBits is_high = *values > finish->high;
        replace_where(values, &is_high, finish->high);
    }
}

// They stay in their planes if there is an activation to come.
VECTORIZED static bool finish_sums(const Layer *layer, const TileResults *given) {
    const TileResults results = *given; // a copy, which no store can alias
    const Finish finish = finish_of(&layer->epilogue);
    int64_t width = layer->kernel->panel_width, end = MIN(results.first + width, layer->outputs);
    float *y = layer->epilogue.activation ? NULL : layer->epilogue.result.data;
    LaneBits nans = {0};
    for (int64_t c = results.first; c < end; c += MAP_LANES) {
        Lanes bias = {0}, scale = bias + 1;
        if (finish.scale)
            memcpy(&scale, finish.scale + c, sizeof scale);
        if (finish.bias)
            memcpy(&bias, finish.bias + c, sizeof bias);
        const int64_t *place = results.places;
        for (int64_t t = 0; t < results.tiles; t++)
            for (int64_t i = 0; i < results.pixels; i++, place++) {
                if (*place < 0)
                    continue;
                float *held = plane(results.sums, i) + t * width + c - results.first;
                nans |= *(LooseLanes *)held * 0 != 0;
                Lanes values = *(LooseLanes *)held * scale + bias;
                add_and_clamp(&values, &finish, *place + c);
                *(LooseLanes *)(y ? y + *place + c : held) = values;
            }
    }
    int32_t any = 0;
    for (int i = 0; i < MAP_LANES; i++)
        any |= nans[i];
    return !any;
}

VECTORIZED static void activate_sums(const Layer *layer, const TileResults *given) {
    const TileResults results = *given;
    int64_t width = layer->kernel->panel_width,
            columns = MIN(width, layer->outputs - results.first);
    float *y = (float *)layer->epilogue.result.data + results.first;
    for (int64_t i = 0; i < results.pixels; i++)
        epilogue_activate(&layer->epilogue, plane(results.sums, i), results.tiles * width);
    const int64_t *place = results.places;
    for (int64_t t = 0; t < results.tiles; t++)
        for (int64_t i = 0; i < results.pixels; i++, place++)
            for (int64_t c = 0; *place >= 0 && c < columns; c += MAP_LANES)
                *(LooseLanes *)(y + *place + c) =
                    *(LooseLanes *)(plane(results.sums, i) + t * width + c);
}

bool store_tiles(const Layer *layer, const TileResults *results) {
    bool are_finite = finish_sums(layer, results);
    if (layer->epilogue.activation)
        activate_sums(layer, results);
    return are_finite;
}
