// What the training kernels share. They work on PyTorch's own channels-last tensors, on the calling
// thread. training/fast/kernels.py is their Python side.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace training {

// (batch, height, width, channels). It may be a slice of the channels of a wider map.
struct Map {
  float* data;
  Index batch, height, width, channels, pixel_stride;

  [[nodiscard]] Index pixels() const { return batch * height * width; }
  [[nodiscard]] float* at(Index pixel) const { return data + pixel * pixel_stride; }
  [[nodiscard]] float* at(Index image, Index y, Index x) const {
    return at((image * height + y) * width + x);
  }
  [[nodiscard]] bool holds(Index y, Index x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }
};

// It holds junk, and lasts until this thread's next call.
inline float* scratch(Index floats) {
  thread_local std::vector<Vec> memory;
  if (const auto size = static_cast<std::size_t>(divide_up(floats, kLanes)); size > memory.size()) {
    memory.resize(size);
  }
  return reinterpret_cast<float*>(memory.data());
}

// output = left * right. Only `left` may be transposed, and `columns` is a multiple of kLanes.
struct Product {
  const float* left;
  Index left_row_stride, left_depth_stride;
  const float* right;
  Index right_stride;
  float* output;
  Index output_stride;
  Index rows, depth, columns;
  // What the sums start from, if not 0: a bias with a stride of 0, or the output itself.
  const float* start = nullptr;
  Index start_stride = 0;
};

template <int kRows, int kVectors>
INLINE void product_tile(const Product& p, Index row, Index column) {
  Vec sums[kRows][kVectors];
  UNROLL for (Index i = 0; i < kRows; ++i) {
    UNROLL for (Index j = 0; j < kVectors; ++j) {
      const Index place = (row + i) * p.start_stride + column + j * kLanes;
      sums[i][j] = p.start != nullptr ? load(p.start + place) : Vec{};
    }
  }
  const float *left = p.left + row * p.left_row_stride, *right = p.right + column;
  for (Index k = p.depth; k > 0; --k, left += p.left_depth_stride, right += p.right_stride) {
    UNROLL for (Index i = 0; i < kRows; ++i) {
      UNROLL for (Index j = 0; j < kVectors; ++j) {
        sums[i][j] += load(right + j * kLanes) * left[i * p.left_row_stride];
      }
    }
  }
  UNROLL for (Index i = 0; i < kRows; ++i) {
    UNROLL for (Index j = 0; j < kVectors; ++j) {
      store(p.output + (row + i) * p.output_stride + column + j * kLanes, sums[i][j]);
    }
  }
}

template <int kRows, int kVectors>
__attribute__((noinline)) void product_columns(const Product& product, Index column) {
  // A local copy cannot alias the output, so it stays in registers.
  const Product p = product;
  Index row = 0;
  for (; row + kRows <= p.rows; row += kRows) product_tile<kRows, kVectors>(p, row, column);
  for (; row + 2 <= p.rows; row += 2) product_tile<2, kVectors>(p, row, column);
  if (row < p.rows) product_tile<1, kVectors>(p, row, column);
}

inline void compute(const Product& p) {
  const Index vectors = p.columns / kLanes;
  if (vectors == 1) {
    product_columns<8, 1>(p, 0);
    return;
  }
  // A single vector loads the most for each multiplication, so an odd one joins a pair.
  if (vectors % 2 == 1) product_columns<4, 3>(p, 0);
  for (Index j = vectors % 2 * 3; j < vectors; j += 2) product_columns<6, 2>(p, j * kLanes);
}

inline void add_rows(const float* rows, Index stride, Index count, Index columns, float* total) {
  for (Index column = 0; column < columns; column += kLanes) {
    Vec sum = {};
    for (Index row = 0; row < count; ++row) sum += load(rows + row * stride + column);
    store(total + column, load(total + column) + sum);
  }
}

}  // namespace training
