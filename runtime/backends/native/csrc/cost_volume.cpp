// The band of matching scores and its aggregation, as in network/band.py and aggregation.py.
// Level k of a band is a disparity of (top - k) cells, where top is the level count less 2.
#include <cmath>

#include "multiply.h"
#include "tensor.h"

namespace {

// Gives each cell's features a mean of 0 and a variance of 1, times `scale`.
void normalise_row(const Planar& features, Index y, float epsilon, float scale, float* to,
                   Index to_stride) {
  const float share = 1.0F / static_cast<float>(features.planes);
  // Several vectors at once, since each one's sums wait for themselves.
  constexpr Index kVectors = kRowPixels / kLanes / (kLanes == 4 ? 2 : 1);
  for (Index x = 0; x < features.width; x += kVectors * kLanes) {
    Vec means[kVectors] = {}, gains[kVectors] = {};
    const auto for_each_value = [&](auto visit) {
      for (Index c = 0; c < features.planes; ++c) {
        UNROLL for (Index i = 0; i < kVectors; ++i) visit(c, i, features.at(y, c, x + i * kLanes));
      }
    };
    for_each_value([&](Index, Index i, Vec value) { means[i] += value * share; });
    for_each_value(
        [&](Index, Index i, Vec value) { gains[i] += (value - means[i]) * (value - means[i]); });
    for (Vec& gain : gains) gain = scale / sqrt(gain * share + epsilon);
    for_each_value([&](Index c, Index i, Vec value) {
      store(to + c * to_stride + x + i * kLanes, (value - means[i]) * gains[i]);
    });
  }
}

}  // namespace

struct Correlation {
  Planar band, left, right;
  double epsilon;
  float* lines;  // scratch: (2 views, channel, line_stride), with room for margins of zeros
  Index line_stride;
};

// Cosine scores of one row. A score whose right cell is outside the row is 0.
KERNEL(correlate, Correlation) {
  constexpr int kLevels = 10;
  const Planar band = args.band;
  const Index channels = args.left.planes, stride = args.line_stride, top = band.planes - 2;
  float *left = args.lines, *right = left + channels * stride;
  const auto epsilon = static_cast<float>(args.epsilon);
  normalise_row(args.left, task, epsilon, 1.0F / static_cast<float>(channels), left, stride);
  normalise_row(args.right, task, epsilon, 1.0F, right + top, stride);
  for (float* line = right; line < right + channels * stride; line += stride) {
    std::fill_n(line, top, 0.0F);
    std::fill(line + top + band.width, line + stride, 0.0F);
  }
  for (Index x = 0; x < band.width; x += kLanes) {
    for (Index level = 0; level < band.planes; level += kLevels) {
      Vec scores[kLevels] = {};
      for (Index c = 0; c < channels; ++c) {
        const Vec own = load(left + c * stride + x);
        const float* const others = right + c * stride + x + level;
        UNROLL for (int i = 0; i < kLevels; ++i) scores[i] += own * load(others + i);
      }
      UNROLL for (int i = 0; i < kLevels; ++i) {
        if (level + i < band.planes) band.at(task, level + i, x) = scores[i];
      }
    }
  }
}

struct Attention {
  Blocked output, values, queries, keys;
  Index along_columns;
  double penalty_per_cell;
  // Scratch. The line's cells are padded to whole blocks.
  Vec* line_keys;    // (cell block, channel)
  Vec* line_values;  // (level block, cell)
  Vec* group;        // (channel or level block, kGroup)
  Vec* weights;      // (cell block, kGroup)
};

// LineAttention on one row or column.
KERNEL(attend, Attention) {
  const bool column = args.along_columns != 0;
  const Index cells = column ? args.values.height : args.values.width;
  const Index cell_blocks = divide_up(cells, kLanes), channel_blocks = args.keys.planes;
  const auto cell_of = [=](const Blocked& map, Index block, Index cell) -> Vec& {
    return column ? map.pixels(cell, block)[task] : map.pixels(task, block)[cell];
  };
  const auto copy = [=](const Blocked& map, Index block, Index first, Index count, Vec* to) {
    for (Index i = 0; i < count; ++i)
      to[i] = first + i < cells ? cell_of(map, block, first + i) : Vec{};
  };
  for (Index first = 0; first < cells; first += kLanes) {
    for (Index block = 0; block < channel_blocks; ++block) {
      Vec* const square = args.line_keys + first * channel_blocks + block * kLanes;
      copy(args.keys, block, first, kLanes, square);
      transpose(square);
    }
  }
  for (Index block = 0; block < args.values.planes; ++block) {
    copy(args.values, block, 0, cell_blocks * kLanes,
         args.line_values + block * cell_blocks * kLanes);
  }
  const Vec penalty = splat(args.penalty_per_cell), end = splat(static_cast<double>(cells));
  for (Index first = 0; first < cells; first += kGroup) {
    for (Index block = 0; block < channel_blocks; ++block) {
      copy(args.queries, block, first, kGroup, args.group + block * kGroup);
    }
    multiply(std::array{operand(args.group, channel_blocks, kGroup)}, args.line_keys, cell_blocks,
             args.weights, kGroup);
    Vec totals[kGroup];
    for (Index i = 0; i < kGroup; ++i) {
      Vec largest = splat(-HUGE_VAL), total = {};
      for (Index block = 0; block < cell_blocks; ++block) {
        Vec& logit = args.weights[block * kGroup + i];
        const Vec cell = count_from(block * kLanes);
        logit -= abs(cell - static_cast<float>(first + i)) * penalty;
        logit = cell < end ? logit : splat(-HUGE_VAL);
        largest = at_least(largest, logit);
      }
      largest = reduce_lanes(largest, at_least);
      for (Index block = 0; block < cell_blocks; ++block) {
        Vec& weight = args.weights[block * kGroup + i];
        weight = exp(weight - largest);
        total += weight;
      }
      totals[i] = sum_lanes(total);
    }
    multiply(std::array{operand(args.weights, cell_blocks, kGroup)}, args.line_values,
             args.values.planes, args.group, kGroup);
    for (Index i = 0; i < std::min<Index>(kGroup, cells - first); ++i) {
      const Vec share = 1.0F / totals[i];
      for (Index block = 0; block < args.values.planes; ++block) {
        cell_of(args.output, block, first + i) = args.group[block * kGroup + i] * share;
      }
    }
  }
}

struct Mixture {
  Planar output, raw, by_row, by_column, logits;
  float* line;  // scratch: a row, and kLanes on either side
  Vec* shares;  // scratch: (x, 4)
};

// The end of Aggregator: a soft-max over four logits weighs the raw band, its 3x3 mean, and the
// results of attention.
KERNEL(mix_bands, Mixture) {
  const Planar raw = args.raw;
  const Index first_y = std::max<Index>(task - 1, 0), end_y = std::min(task + 2, raw.height);
  const Vec last_x = splat(static_cast<double>(raw.width - 1));
  for (Index x = 0; x < raw.width; x += kLanes) {
    Vec* const shares = args.shares + x / kLanes * 4;
    Vec largest = args.logits.at(task, 0, x), total = {};
    for (int i = 1; i < 4; ++i) largest = at_least(largest, args.logits.at(task, i, x));
    for (int i = 0; i < 4; ++i) total += shares[i] = exp(args.logits.at(task, i, x) - largest);
    for (int i = 0; i < 4; ++i) shares[i] /= total;
    const Vec columns = at_most(count_from(x + 1), last_x) - relu(count_from(x - 1)) + 1.0F;
    shares[1] /= columns * static_cast<float>(end_y - first_y);
  }
  float* const sums = args.line + kLanes;
  sums[-1] = 0;
  for (Index level = 0; level < raw.planes; ++level) {
    for (Index x = 0; x < raw.width; x += kLanes) {
      Vec sum = {};
      for (Index y = first_y; y < end_y; ++y) sum += raw.at(y, level, x);
      store(sums + x, sum);
    }
    sums[raw.width] = 0;
    for (Index x = 0; x < raw.width; x += kLanes) {
      const Vec* const shares = args.shares + x / kLanes * 4;
      const Vec around = load(sums + x - 1) + load(sums + x) + load(sums + x + 1);
      args.output.at(task, level, x) = shares[0] * raw.at(task, level, x) + shares[1] * around +
                                       shares[2] * args.by_row.at(task, level, x) +
                                       shares[3] * args.by_column.at(task, level, x);
    }
  }
}

struct Occlusion {
  Planar mixed, cue, band;
  double weight;
  float* best;  // scratch: a row, and half the level count more
};

// `occlusion_cue`, and the band plus that cue times its weight. Column x at levels 2j and 2j + 1
// claims right cell x + j.
KERNEL(mark_occlusion, Occlusion) {
  const Index width = args.band.width, levels = args.band.planes;
  const Vec weight = splat(args.weight);
  for (Index parity = 0; parity < 2; ++parity) {
    std::fill_n(args.best, width + levels / 2, -2.0F);
    for (Index level = parity; level < levels; level += 2) {
      float* __restrict const best = args.best + level / 2;
      const float* const scores = args.band.row(task, level);
      for (Index x = 0; x < width; ++x) best[x] = std::max(best[x], scores[x]);
    }
    for (Index level = parity; level < levels; level += 2) {
      for (Index x = 0; x < width; x += kLanes) {
        const Vec score = args.band.at(task, level, x),
                  cue = score - load(args.best + level / 2 + x);
        args.cue.at(task, level, x) = cue;
        args.mixed.at(task, level, x) = score + weight * cue;
      }
    }
  }
}

struct BestMatch {
  Planar disparity_px, band;
  double logit_scale, level_px;
};

// The arg-max of each cell's scores, refined by a soft-max over it and its two neighbours.
KERNEL(best_match, BestMatch) {
  const Planar band = args.band;
  const auto top = static_cast<double>(band.planes - 2);
  const auto stride = static_cast<std::int32_t>(band.plane_stride);
  for (Index x = 0; x < band.width; x += kLanes) {
    Vec best = band.at(task, 0, x), level = {};
    for (Index other = 1; other < band.planes; ++other) {
      const Vec score = band.at(task, other, x);
      level = score > best ? splat(static_cast<double>(other)) : level;
      best = at_least(best, score);
    }
    level = clamp(level, 1, top);
    const Ints offsets = __builtin_convertvector(level, Ints) * stride +
                         __builtin_convertvector(count_from(x), Ints);
    const auto weight = [&](int step) {
      return exp((gather(band.row(task), offsets + step * stride) - best) *
                 splat(args.logit_scale));
    };
    const Vec before = weight(-1), after = weight(1);
    level += (after - before) / (before + weight(0) + after);
    args.disparity_px.at(task, 0, x) = (splat(top) - level) * splat(args.level_px);
  }
}
