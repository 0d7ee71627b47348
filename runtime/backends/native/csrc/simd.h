// Vector arithmetic in the compilers' own extensions, so that one source serves every CPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

using Index = std::int64_t;

constexpr int kLanes = LANES;
using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using LaneIndices = std::make_integer_sequence<int, kLanes>;

constexpr Index divide_up(Index count, Index divisor) { return (count + divisor - 1) / divisor; }

INLINE Vec load(const float* from) {
  Vec values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

INLINE void store(float* to, Vec values) { std::memcpy(to, &values, sizeof values); }

INLINE Vec splat(double value) { return static_cast<float>(value) - Vec{}; }

template <int... kLane>
INLINE Vec lane_numbers(std::integer_sequence<int, kLane...>) {
  return Vec{kLane...};
}

// first, first + 1, first + 2 and so on.
INLINE Vec count_from(Index first) {
  return lane_numbers(LaneIndices{}) + static_cast<float>(first);
}

template <int... kLane>
INLINE Vec gather(const float* from, Ints offsets, std::integer_sequence<int, kLane...>) {
  return Vec{from[offsets[kLane]]...};
}

INLINE Vec gather(const float* from, Ints offsets) { return gather(from, offsets, LaneIndices{}); }

template <int (*kSource)(int), int... kLane>
INLINE Vec shuffle(Vec first, Vec second, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(first, second, kSource(kLane)...);
#else
  return __builtin_shuffle(first, second, Ints{kSource(kLane)...});
#endif
}

// Lane i of the result is lane kSource(i) of the two vectors, laid end to end.
template <int (*kSource)(int)>
INLINE Vec shuffle(Vec first, Vec second) {
  return shuffle<kSource>(first, second, LaneIndices{});
}

// Each of these gives `value` back if it is NaN, so that an overflow reaches the output.
#if LANES == 8 && defined(__AVX2__)
// GCC 12 makes two instructions of the general form.
INLINE Vec at_least(Vec value, Vec low) { return __builtin_ia32_maxps256(low, value); }
INLINE Vec at_most(Vec value, Vec high) { return __builtin_ia32_minps256(high, value); }
#else
INLINE Vec at_least(Vec value, Vec low) { return value < low ? low : value; }
INLINE Vec at_most(Vec value, Vec high) { return high < value ? high : value; }
#endif
INLINE Vec clamp(Vec value, double low, double high) {
  return at_most(at_least(value, splat(low)), splat(high));
}
INLINE Vec relu(Vec value) { return at_least(value, Vec{}); }
INLINE Vec abs(Vec value) { return (Vec)((Ints)value & 0x7fffffff); }

// Linear interpolation in a table for each lane, which starts at its offset. Places are clamped to
// 0..highest, and NaN becomes 0, so that no read leaves a table.
INLINE Vec interpolate(const float* values, Ints offsets, Index stride, Vec place, Vec highest) {
  place = at_most(place > 0.0F ? place : Vec{}, highest);
  const Ints below = __builtin_convertvector(place, Ints);
  offsets += below * static_cast<std::int32_t>(stride);
  const Vec low = gather(values, offsets), high = gather(values + stride, offsets);
  return low + (place - __builtin_convertvector(below, Vec)) * (high - low);
}

// exp(scale * x), within 1e-5 as a ratio. It is kept inside what a float can hold.
INLINE Vec exp(Vec x, float scale = 1) {
  // Adding this rounds a float to an integer, and leaves that integer in its low bits.
  constexpr float kRounder = 0x1.8p23F, kLog2E = 1.44269504F;
  const Vec power = clamp(x * (scale * kLog2E), -125, 125), shifted = power + kRounder;
  const Vec rest = power - (shifted - kRounder);
  // A minimax polynomial for 2 to the rest, in pairs of terms that do not wait for each other.
  const Vec higher = (rest * 0.00958285F + 0.05590642F) * rest + 0.24024099F;
  const Vec series = higher * (rest * rest) + (rest * 0.69312419F + 1.0F);
  return series * (Vec)(((Ints)shifted + 127) << 23);
}

INLINE Vec sqrt(Vec x) {
  Vec root = {};
  for (int lane = 0; lane < kLanes; ++lane) root[lane] = __builtin_sqrtf(x[lane]);
  return root;
}

INLINE Vec sigmoid(Vec x) { return 1.0F / (1.0F + exp(x, -1)); }
INLINE Vec tanh(Vec x) { return 2.0F / (1.0F + exp(x, -2)) - 1.0F; }

template <int kStep>
constexpr int partner_lane(int lane) {
  return lane ^ kStep;
}

// Combines all the lanes, and gives the result in each of them.
template <int kStep = kLanes / 2, class Combine>
INLINE Vec reduce_lanes(Vec values, Combine combine) {
  values = combine(values, shuffle<partner_lane<kStep>>(values, values));
  if constexpr (kStep > 1) return reduce_lanes<kStep / 2>(values, combine);
  return values;
}

INLINE Vec sum_lanes(Vec values) {
  return reduce_lanes(values, [](Vec first, Vec second) { return first + second; });
}

template <int kStep, int kHalf>
constexpr int exchanged_lane(int lane) {
  return ((lane & kStep) != 0 ? kLanes - kStep : 0) + lane + kHalf * kStep;
}

// Transposes kLanes vectors in place, by exchanging ever smaller off-diagonal blocks.
template <int kStep = kLanes / 2>
INLINE void transpose(Vec* rows) {
  UNROLL for (int row = 0; row < kLanes; ++row) {
    if ((row & kStep) != 0) continue;
    const Vec upper = rows[row], lower = rows[row + kStep];
    rows[row] = shuffle<exchanged_lane<kStep, 0>>(upper, lower);
    rows[row + kStep] = shuffle<exchanged_lane<kStep, 1>>(upper, lower);
  }
  if constexpr (kStep > 1) transpose<kStep / 2>(rows);
}
