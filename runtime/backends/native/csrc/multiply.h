// The matrix product under every convolution, and under attention.
#pragma once

#include <algorithm>
#include <array>

#include "simd.h"

// A product always covers this many pixels.
constexpr int kGroup = 12;

// The inputs of a group of pixels, as blocks of channels.
struct Operand {
  const float* data;
  Index blocks, block_stride;  // in floats
};

// The sums stay in registers, and each input that is loaded serves kBlocks vectors of weights.
template <int kPixels, int kBlocks, int kDepth, int kPixelStride, class Operands>
INLINE void multiply_tile(const Operands& inputs, int first_pixel, const Vec* weights, Index depth,
                          Vec* output, Index output_stride) {
  Vec sums[kBlocks][kPixels] = {};
  for (const Operand& input : inputs) {
    const float* values = input.data + Index{first_pixel} * kPixelStride;
    for (Index count = input.blocks; count > 0; --count) {
      _Pragma("GCC unroll 2") for (int channel = 0; channel < kDepth; ++channel) {
        UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
          const float value = values[pixel * kPixelStride + channel];
          UNROLL for (int block = 0; block < kBlocks; ++block) {
            sums[block][pixel] += weights[block * depth + channel] * value;
          }
        }
      }
      values += input.block_stride;
      weights += kDepth;
    }
  }
  UNROLL for (int block = 0; block < kBlocks; ++block) {
    UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      output[block * output_stride + first_pixel + pixel] = sums[block][pixel];
    }
  }
}

// Multiplies a group of pixels by `blocks` vectors of output channels. An input block has kDepth
// channels. Weights are (output block, input channel), and the output is (output block, pixel).
template <int kDepth = kLanes, int kPixelStride = kLanes, std::size_t kInputs>
void multiply(const std::array<Operand, kInputs>& inputs, const Vec* weights, Index blocks,
              Vec* output, Index output_stride) {
  // Three quarters of the vector registers hold sums. x86 before AVX-512 has 16, and the rest 32.
#if defined(__x86_64__) && LANES < 16
  constexpr int kSums = 12;
#else
  constexpr int kSums = 24;
#endif
  Index depth = 0;
  for (const Operand& input : inputs) depth += input.blocks * kDepth;
  const auto take = [&](auto count) {
    constexpr int kBlocks = count, kPixels = kGroup / divide_up(Index{kGroup} * kBlocks, kSums);
    static_assert(kGroup % kPixels == 0);
    for (int pixel = 0; pixel < kGroup; pixel += kPixels) {
      multiply_tile<kPixels, kBlocks, kDepth, kPixelStride>(inputs, pixel, weights, depth, output,
                                                            output_stride);
    }
    weights += kBlocks * depth;
    output += kBlocks * output_stride;
    return kBlocks;
  };
  // A single block loads the most for each multiplication, so an odd one joins a pair.
  if (blocks == 1) blocks -= take(std::integral_constant<int, 1>{});
  if (blocks % 2 == 1) blocks -= take(std::integral_constant<int, 3>{});
  while (blocks > 0) blocks -= take(std::integral_constant<int, 2>{});
}

INLINE Operand operand(const Vec* data, Index blocks, Index block_stride) {
  return {reinterpret_cast<const float*>(data), blocks, block_stride * kLanes};
}
