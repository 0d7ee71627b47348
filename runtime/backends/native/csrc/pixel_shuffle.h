// From a value for each place in a cell to the cell's pixels.
#pragma once

#include "tensor.h"

template <int kHalf>
constexpr int interleaved_lane(int lane) {
  return lane % 2 * kLanes + kHalf * kLanes / 2 + lane / 2;
}

// Each vector holds one column of adjacent cells. Afterwards they hold those pixels in order.
template <int kFactor>
INLINE void interleave(Vec* columns) {
  UNROLL for (int width = 1; width < kFactor; width *= 2) {
    Vec merged[kFactor];
    UNROLL for (Index i = 0; i < kFactor / 2; ++i) {
      merged[2 * i] = shuffle<interleaved_lane<0>>(columns[i], columns[i + kFactor / 2]);
      merged[2 * i + 1] = shuffle<interleaved_lane<1>>(columns[i], columns[i + kFactor / 2]);
    }
    UNROLL for (int i = 0; i < kFactor; ++i) columns[i] = merged[i];
  }
}

// Writes value(place) to the pixels of the cells of row `y` from column `x` on.
template <int kFactor = 2, class Value>
INLINE void write_cells(const Planar& output, const Planar& cells, Index y, Index x, Value value) {
  if constexpr (kFactor < 16) {
    if (output.width > kFactor * cells.width)
      return write_cells<2 * kFactor>(output, cells, y, x, value);
  }
  for (Index row = 0; row < kFactor; ++row) {
    Vec pixels[kFactor];
    for (Index column = 0; column < kFactor; ++column)
      pixels[column] = value(row * kFactor + column);
    interleave<kFactor>(pixels);
    for (Index i = 0; i < kFactor && x * kFactor + i * kLanes < output.width; ++i) {
      output.at(y * kFactor + row, 0, x * kFactor + i * kLanes) = pixels[i];
    }
  }
}
