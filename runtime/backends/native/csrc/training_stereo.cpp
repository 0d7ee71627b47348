// The stereo operations that are slow in PyTorch, with their gradients. Each is named after its
// plain form in the network.
#include "training.h"

namespace training {
namespace {

using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));

INLINE Quad& quad(float* place) { return *reinterpret_cast<Quad*>(place); }

// Calls visit(cell, right cell, place in the band) where the right cell is inside the row.
template <class Visit>
INLINE void for_each_match(const Map& left, Index top, Visit visit) {
  const Index area = left.height * left.width;
  for (Index row = 0; row < left.pixels(); row += left.width) {
    const Index start = row / area * (top + 2) * area + row % area;
    for (Index level = 0; level < top + 2; ++level) {
      const Index shift = level - top, end = std::min(left.width, left.width - shift);
      for (Index x = std::max<Index>(0, -shift); x < end; ++x) {
        visit(row + x, row + x + shift, start + level * area + x);
      }
    }
  }
}

// Calls visit(place among the positions, place of the lower level, share of the upper one).
template <class Visit>
INLINE void for_each_read(const float* positions, Index batch, Index levels, Index taps, Index area,
                          Visit visit) {
  for (Index plane = 0; plane < batch * taps; ++plane) {
    const Index start = plane / taps * levels * area;
    for (Index cell = 0; cell < area; ++cell) {
      const float position = positions[plane * area + cell];
      // NaN reads level 0, and gives NaN.
      const bool inside = position >= 0 && position < static_cast<float>(levels - 1);
      const Index below = inside ? static_cast<Index>(position) : 0;
      visit(plane * area + cell, start + below * area + cell, position - static_cast<float>(below));
    }
  }
}

INLINE void sigmoids(const float* logits, Index count, float* to) {
  for (Index i = 0; i < count; i += kLanes) store(to + i, sigmoid(load(logits + i)));
}

}  // namespace

// `band` is (batch, top + 2, height, width), and starts as zeros.
EXPORT void band_scores_forward(const Map& left, const Map& right, Index top, float* band) {
  const float scale = 1.0F / static_cast<float>(left.channels);
  for_each_match(left, top, [=](Index cell, Index match, Index place) {
    Vec sum = {};
    for (Index i = 0; i < left.channels; i += kLanes) {
      sum += load(left.at(cell) + i) * load(right.at(match) + i);
    }
    band[place] = sum_lanes(sum)[0] * scale;
  });
}

// Adds to `to_left` and `to_right`.
EXPORT void band_scores_backward(const Map& left, const Map& right, Index top,
                                 const float* gradient, const Map& to_left, const Map& to_right) {
  const float scale = 1.0F / static_cast<float>(left.channels);
  for_each_match(left, top, [=](Index cell, Index match, Index place) {
    const float factor = gradient[place] * scale;
    for (Index i = 0; i < left.channels; i += kLanes) {
      float *const first = to_left.at(cell) + i, *const second = to_right.at(match) + i;
      store(first, load(first) + factor * load(right.at(match) + i));
      store(second, load(second) + factor * load(left.at(cell) + i));
    }
  });
}

// All three are (batch, channel, area).
EXPORT void read_levels_forward(const float* volume, const float* positions, float* scores,
                                Index batch, Index levels, Index taps, Index area) {
  for_each_read(positions, batch, levels, taps, area, [=](Index tap, Index low, float share) {
    scores[tap] = volume[low] + share * (volume[low + area] - volume[low]);
  });
}

// Adds to the gradient in `volume`.
EXPORT void read_levels_backward(float* volume, const float* positions, const float* gradient,
                                 Index batch, Index levels, Index taps, Index area) {
  for_each_read(positions, batch, levels, taps, area, [=](Index tap, Index low, float share) {
    volume[low] += gradient[tap] * (1 - share);
    volume[low + area] += gradient[tap] * share;
  });
}

// The logits are (neighbour, fine pixel), and a cell has a multiple of four fine pixels. `totals`
// starts as the cell's own weight.
EXPORT void gated_mean_forward(const Map& logits, const Map& steps, const Map& totals,
                               const Map& means) {
  float* const weights = scratch(logits.channels);
  for (Index cell = 0; cell < logits.pixels(); ++cell) {
    sigmoids(logits.at(cell), logits.channels, weights);
    for (Index i = 0; i < means.channels; i += 4) {
      Quad total = quad(totals.at(cell) + i), sum = {};
      for (Index k = 0; k < steps.channels; ++k) {
        const Quad weight = quad(weights + k * means.channels + i);
        total += weight;
        sum += weight * steps.at(cell)[k];
      }
      quad(totals.at(cell) + i) = total;
      quad(means.at(cell) + i) = sum / total;
    }
  }
}

// `shares` is the gradient of the means, divided by the totals.
EXPORT void gated_mean_backward(const Map& logits, const Map& steps, const Map& means,
                                const Map& shares, const Map& to_logits, const Map& to_steps) {
  float* const weights = scratch(logits.channels);
  for (Index cell = 0; cell < logits.pixels(); ++cell) {
    sigmoids(logits.at(cell), logits.channels, weights);
    for (Index k = 0; k < steps.channels; ++k) {
      Quad sum = {};
      for (Index i = 0; i < means.channels; i += 4) {
        const Quad weight = quad(weights + k * means.channels + i);
        const Quad part = weight * quad(shares.at(cell) + i);
        sum += part;
        quad(to_logits.at(cell) + k * means.channels + i) =
            part * (1.0F - weight) * (steps.at(cell)[k] - quad(means.at(cell) + i));
      }
      to_steps.at(cell)[k] = sum[0] + sum[1] + sum[2] + sum[3];
    }
  }
}

// Divides each cell by its strength, which is (mean(|x|^power) + floor)^(1 / power). The power is 1
// or 2, and `gains` gets the strengths' reciprocals.
EXPORT void unit_strength_forward(const Map& input, Index power, double floor, float* gains,
                                  const Map& output) {
  const float scale = 1.0F / static_cast<float>(input.channels);
  for (Index cell = 0; cell < input.pixels(); ++cell) {
    Vec sum = {};
    for (Index i = 0; i < input.channels; i += kLanes) {
      const Vec x = load(input.at(cell) + i);
      sum += power == 2 ? x * x : abs(x);
    }
    const float mean = sum_lanes(sum)[0] * scale + static_cast<float>(floor);
    const float gain = gains[cell] = 1 / (power == 2 ? __builtin_sqrtf(mean) : mean);
    for (Index i = 0; i < input.channels; i += kLanes) {
      store(output.at(cell) + i, load(input.at(cell) + i) * gain);
    }
  }
}

EXPORT void unit_strength_backward(const Map& output, Index power, const float* gains,
                                   const Map& gradient, const Map& to_input) {
  const float scale = 1.0F / static_cast<float>(output.channels);
  for (Index cell = 0; cell < output.pixels(); ++cell) {
    Vec sum = {};
    for (Index i = 0; i < output.channels; i += kLanes) {
      sum += load(output.at(cell) + i) * load(gradient.at(cell) + i);
    }
    const Vec along = sum_lanes(sum) * scale;
    for (Index i = 0; i < output.channels; i += kLanes) {
      const Vec y = load(output.at(cell) + i);
      const Vec slope = power == 2 ? y : (y > 0 ? splat(1) : Vec{}) - (y < 0 ? splat(1) : Vec{});
      store(to_input.at(cell) + i, (load(gradient.at(cell) + i) - along * slope) * gains[cell]);
    }
  }
}

}  // namespace training
