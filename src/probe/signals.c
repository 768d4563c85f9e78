#include "probe/signals.h"

#include <math.h>

#include "base/budget.h"

double uniform_at(Stream stream, int64_t i) {
    double number;
    stream_draw(stream, i, 1, &number);
    return number;
}

// By Box and Muller.
double normal_at(Stream stream, int64_t i) {
    double pair[2];
    stream_draw(stream, 2 * i, 2, pair);
    return sqrt(-2 * log(1 - pair[0])) * cos(2 * M_PI * pair[1]);
}

// A stream for a part of the work, which shares no numbers with its siblings.
static Stream part_of(Stream stream, int64_t part) {
    return (Stream){(uint64_t)(uniform_at(stream, part) * 0x1p52)};
}

// Value noise: random heights on a grid of cells, from -1 to 1, and straight lines between them.
static void add_octave(Stream stream, int64_t height, int64_t width, int64_t cell, double weight,
                       double *plane) {
    Arena *scratch = scratch_arena();
    int64_t columns = width / cell + 2, count = columns * (height / cell + 2);
    double *grid = arena_buffer(scratch, (size_t)count, sizeof *grid);
    stream_draw(stream, 0, count, grid);
    for (int64_t y = 0; y < height; y++) {
        const double *above = grid + y / cell * columns, *below = above + columns;
        double down = (double)(y % cell) / (double)cell;
        for (int64_t x = 0, column = 0; x < width; column++) {
            double left = above[column] + down * (below[column] - above[column]);
            double right = above[column + 1] + down * (below[column + 1] - above[column + 1]);
            for (int64_t step = 0; step < cell && x < width; step++, x++)
                plane[y * width + x] +=
                    weight * (2 * (left + (right - left) * (double)step / (double)cell) - 1);
        }
    }
    arena_free(scratch);
}

// Each finer octave is fainter by `falloff`.
static void draw_plane(Stream stream, int64_t height, int64_t width, double falloff,
                       double *plane) {
    memset(plane, 0, (size_t)(height * width) * sizeof *plane);
    budget_check();
    double weight = 1;
    for (int64_t cell = MAX(MAX(height, width) / 3, 1); cell > 0; cell /= 2, weight *= falloff)
        add_octave(part_of(stream, cell), height, width, cell, weight, plane);
}

void make_up_image(Stream stream, const Shape *shape, int channel_axis, double detail,
                   double *pixels) {
    enum { LEVELS = 2 }; // of the shapes, on each side of the middle
    int last = shape->rank - 1, row_axis = channel_axis == last ? last - 2 : last - 1;
    int64_t height = shape->dims[row_axis], width = shape->dims[row_axis + 1];
    int64_t channels = shape->dims[channel_axis], area = height * width;
    int64_t channel_stride = channel_axis == last ? 1 : area;
    int64_t pixel_stride = channel_axis == last ? channels : 1;
    Arena *scratch = scratch_arena();
    double *shapes = NEW_ARRAY(scratch, double, area), *shade = NEW_ARRAY(scratch, double, area);
    double *colour = NEW_ARRAY(scratch, double, area);
    for (int64_t image = 0; image < shape_span(shape, 0, last - 2); image++) {
        Stream own = part_of(stream, image);
        draw_plane(part_of(own, 0), height, width, 0.4, shapes);
        draw_plane(part_of(own, 1), height, width, 0.45 + 0.35 * detail, shade);
        for (int64_t channel = 0; channel < channels; channel++) {
            draw_plane(part_of(own, 2 + channel), height, width, 0.3, colour);
            double *plane = pixels + image * channels * area + channel * channel_stride;
            for (int64_t i = 0; i < area; i++) {
                double level = round(LEVELS * shapes[i]) / LEVELS;
                double pixel = 0.5 + 0.3 * level + 0.2 * shade[i] + 0.12 * colour[i];
                plane[i * pixel_stride] = fmin(fmax(pixel, 0), 1);
            }
        }
    }
    arena_free(scratch);
}

void make_up_audio(Stream stream, const Shape *shape, double hiss, double *samples) {
    enum { HARMONICS = 8, LONGEST_SYLLABLE = 4000 };
    int64_t length = shape->dims[shape->rank - 1], syllable = MIN(length, LONGEST_SYLLABLE);
    Stream pitches = part_of(stream, 0), noise = part_of(stream, 1);
    for (int64_t i = 0; i < shape_count(shape); i++) {
        if (i % syllable == 0)
            budget_check();
        double pitch = 0.04 + 0.06 * uniform_at(pitches, i / syllable); // radians for each sample
        double time = (double)(i % syllable), voice = 0;
        for (int k = 1; k <= HARMONICS; k++)
            voice += sin(k * pitch * time + k) / (k * k);
        samples[i] = 0.5 * exp(-6 * time / (double)syllable) * voice + hiss * normal_at(noise, i);
    }
}
