// Exact tests for tensors that a formula made. Training leaves such a tensor alone, so unlike the
// guesses of tables.h these must never hold for a learned one. All end at the first misfit.
#pragma once

#include "ir/ir.h"

// The number of its axes that are longer than 1.
int long_axes(const Literal *literal);

bool is_uniform(const Literal *literal);
bool is_filled_with(const Literal *literal, float number);
// Its first and last rows are equal, as those of a vector that was broadcast are.
bool repeats_a_row(const Literal *literal);
// Sines or cosines of several frequencies: a table of positions, or a Fourier basis.
bool holds_waves(const Literal *literal);
// A vector that begins as a geometric progression, as frequencies and ALiBi's slopes do.
bool is_geometric(const Literal *literal);
// Its last line along some axis is evenly spaced: coordinates, the centres of bins, or ALiBi's
// bias.
bool holds_even_steps(const Literal *literal);
// A long vector that only rises or only falls, as a schedule of noise does.
bool is_monotonic(const Literal *literal);
// A vector that is its own mirror image, as Hann's window is.
bool is_window(const Literal *literal);
bool is_unit_vector(const Literal *literal);
// The vector 0, 1, 2 and so on, by which a distribution is turned into its mean.
bool is_ramp(const Literal *literal);
// Whole numbers and halves, and not all the same: a mask, a grid, or anchors and strides.
bool holds_whole_numbers(const Literal *literal);
// Has an element of 1e9 or more in magnitude.
bool holds_huge_numbers(const Literal *literal);
// A convolution's weight that blurs or finds edges.
bool holds_symmetric_filters(const Literal *literal);
// Mostly zeros and never negative, as a bank of mel filters or a graph's adjacency is.
bool holds_sparse_weights(const Literal *literal);
// A square matrix of one sign, and not diagonal, that is symmetric as a graph's adjacency is, or
// constant along each diagonal as a decay over distance is.
bool holds_regular_weights(const Literal *literal);
// A matrix with both zeros and ones and nothing else, which picks, permutes or sums.
bool holds_selections(const Literal *literal);
// Ones on the diagonal of a matrix that need not be square, and zeros elsewhere.
bool is_identity(const Literal *literal);
