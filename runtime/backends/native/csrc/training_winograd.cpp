// 3x3 convolutions at stride 1 for training, by Winograd's F(4x4, 3x3) as in winograd.cpp.
// Channel counts are multiples of kLanes, and weights are (36 points, input, output).
#include "training.h"
#include "winograd.h"

namespace training {
namespace {

constexpr Index kSide = 4, kSpan = 6, kPoints = kSpan * kSpan, kTilesAtOnce = 24;

INLINE void points_from_inputs(const Vec* d, Index step, Vec* to, Index stride) {
  transform_input(d[0], d[step], d[2 * step], d[3 * step], d[4 * step], d[5 * step], to, stride);
}

// A, which takes the gradient back through A^T.
INLINE void points_from_gradients(const Vec* g, Index step, Vec* to, Index stride) {
  const Vec g0 = g[0], g1 = g[step], g2 = g[2 * step], g3 = g[3 * step];
  const Vec even = g0 + g2, odd = g1 + g3, even4 = g0 + 4.0F * g2, odd4 = g1 + 4.0F * g3;
  to[0] = g0;
  to[stride] = even + odd;
  to[2 * stride] = even - odd;
  to[3 * stride] = even4 + 2.0F * odd4;
  to[4 * stride] = even4 - 2.0F * odd4;
  to[5 * stride] = g3;
}

struct Corner {
  Index image, y, x;
};

Index tile_count(const Map& map) {
  return map.batch * divide_up(map.height, kSide) * divide_up(map.width, kSide);
}

Corner tile_corner(const Map& map, Index tile) {
  const Index across = divide_up(map.width, kSide), down = divide_up(map.height, kSide);
  return {tile / (across * down), tile / across % down * kSide, tile % across * kSide};
}

// In floats. The extra line keeps the points in different sets of the cache.
Index point_stride(const Map& map) { return kTilesAtOnce * map.channels + 16; }

// Squares of kSize pixels around some tiles -> (point, tile, channel).
template <Index kSize, void (*kTransform)(const Vec*, Index, Vec*, Index)>
void read_tiles(const Map map, Index first, Index count, float* points) {
  constexpr Index kMargin = (kSize - kSide) / 2;
  const Index stride = point_stride(map) / kLanes, blocks = map.channels / kLanes;
  const std::vector<float> zeros(map.channels);
  for (Index tile = 0; tile < count; ++tile) {
    const auto [image, top, left] = tile_corner(map, first + tile);
    const float* pixels[kSize][kSize];
    for (Index i = 0; i < kSize; ++i) {
      for (Index j = 0; j < kSize; ++j) {
        const Index y = top + i - kMargin, x = left + j - kMargin;
        pixels[i][j] = map.holds(y, x) ? map.at(image, y, x) : zeros.data();
      }
    }
    for (Index block = 0; block < blocks; ++block) {
      Vec rows[kSize * kSpan];
      UNROLL for (Index i = 0; i < kSize; ++i) {
        Vec row[kSize];
        UNROLL for (Index j = 0; j < kSize; ++j) row[j] = load(pixels[i][j] + block * kLanes);
        kTransform(row, 1, rows + i * kSpan, 1);
      }
      Vec* const to = reinterpret_cast<Vec*>(points) + tile * blocks + block;
      for (Index j = 0; j < kSpan; ++j)
        kTransform(rows + j, kSpan, to + j * stride, kSpan * stride);
    }
  }
}

void write_tiles(const float* points, const float* bias, Index first, Index count, const Map map) {
  const Index stride = point_stride(map) / kLanes, blocks = map.channels / kLanes;
  std::vector<float> outside(map.channels);
  for (Index tile = 0; tile < count; ++tile) {
    const auto [image, top, left] = tile_corner(map, first + tile);
    float* pixels[kSide][kSide];
    for (Index i = 0; i < kSide; ++i) {
      for (Index j = 0; j < kSide; ++j) {
        const Index y = top + i, x = left + j;
        pixels[i][j] = map.holds(y, x) ? map.at(image, y, x) : outside.data();
      }
    }
    for (Index block = 0; block < blocks; ++block) {
      const Vec* const from = reinterpret_cast<const Vec*>(points) + tile * blocks + block;
      const Vec offset = bias != nullptr ? load(bias + block * kLanes) : Vec{};
      Vec rows[kSide * kSpan];
      for (Index j = 0; j < kSpan; ++j) {
        transform_output(from + j * stride, kSpan * stride, rows + j, kSpan);
      }
      UNROLL for (Index i = 0; i < kSide; ++i) {
        Vec row[kSide];
        transform_output(rows + i * kSpan, 1, row, 1);
        UNROLL for (Index j = 0; j < kSide; ++j) {
          store(pixels[i][j] + block * kLanes, row[j] + offset);
        }
      }
    }
  }
}

}  // namespace

EXPORT void winograd_forward(const Map& input, const float* weights, const float* bias,
                             const Map& output) {
  const Index depth = input.channels, columns = output.channels, tiles = tile_count(input);
  float* const inputs = scratch(kPoints * (point_stride(input) + point_stride(output)));
  float* const sums = inputs + kPoints * point_stride(input);
  for (Index first = 0; first < tiles; first += kTilesAtOnce) {
    const Index count = std::min(kTilesAtOnce, tiles - first);
    read_tiles<kSpan, points_from_inputs>(input, first, count, inputs);
    for (Index point = 0; point < kPoints; ++point) {
      compute({inputs + point * point_stride(input), depth, 1, weights + point * depth * columns,
               columns, sums + point * point_stride(output), columns, count, depth, columns});
    }
    write_tiles(sums, bias, first, count, output);
  }
}

// Adds to the gradients in `weights` and `bias`.
EXPORT void winograd_weight_gradient(const Map& input, const Map& gradient, float* weights,
                                     float* bias) {
  const Index rows = input.channels, columns = gradient.channels, tiles = tile_count(input);
  const Index stride = point_stride(gradient);
  float* const inputs = scratch(kPoints * (point_stride(input) + stride));
  float* const gradients = inputs + kPoints * point_stride(input);
  for (Index first = 0; first < tiles; first += kTilesAtOnce) {
    const Index count = std::min(kTilesAtOnce, tiles - first);
    read_tiles<kSpan, points_from_inputs>(input, first, count, inputs);
    read_tiles<kSide, points_from_gradients>(gradient, first, count, gradients);
    for (Index point = 0; point < kPoints; ++point) {
      float* const total = weights + point * rows * columns;
      compute({inputs + point * point_stride(input), 1, rows, gradients + point * stride, columns,
               total, columns, rows, count, columns, total, columns});
    }
    // Point (1, 1) is the plain sum of a tile.
    add_rows(gradients + (kSpan + 1) * stride, columns, count, columns, bias);
  }
}

}  // namespace training
