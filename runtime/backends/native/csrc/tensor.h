// The two layouts of a map, and how a kernel is declared. program.py is the Python side of both.
#pragma once

#include <algorithm>

#include "simd.h"

// A row is allocated to a multiple of this many pixels. Kernels may read and write the pixels past
// its width, which hold junk, but never let them reach a pixel inside it.
constexpr Index kRowPixels = 48;

struct Tensor {
  float* data;  // null for an optional tensor that is not given
  Index height, width;
  Index planes;
  Index row_stride, plane_stride;  // in floats

  [[nodiscard]] float* row(Index y, Index plane = 0) const {
    return data + y * row_stride + plane * plane_stride;
  }
};

// Rows of (channel, x), for the stereo kernels: a vector holds one channel of adjacent pixels.
struct Planar : Tensor {
  [[nodiscard]] Vec& at(Index y, Index channel, Index x) const {
    return *reinterpret_cast<Vec*>(row(y, channel) + x);
  }
};

// Rows of (channel block, x, channel), for convolutions: a vector holds adjacent channels of one
// pixel. The channels that fill up the last block are finite, and are read with zero weights.
struct Blocked : Tensor {
  [[nodiscard]] Vec* pixels(Index y, Index block) const {
    return reinterpret_cast<Vec*>(row(y, block));
  }

  // Asks for every block of `count` pixels to be brought to the cache, and does not wait for them.
  INLINE void prefetch(Index y, Index x, Index count) const {
    for (Index block = 0; block < planes; ++block) {
      for (Index i = 0; i < count; i += 16 / kLanes) {
        __builtin_prefetch(pixels(y, block) + x + i, 0, 2);
      }
    }
  }
};

// A kernel does one task of its step, usually one row. Every argument is eight bytes long, so that
// Python can write the struct as a list of words.
#define KERNEL(name, Arguments)                            \
  EXPORT const Index name##_words = sizeof(Arguments) / 8; \
  EXPORT void name(const Arguments& args, Index task)
