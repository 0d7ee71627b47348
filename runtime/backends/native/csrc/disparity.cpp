// Updating and upsampling disparity, as in network/updates.py and upsampling.py. A task is one row
// of cells.
#include "pixel_shuffle.h"

struct Neighbours {
  Planar steps_px, steps, disparity_px;
  const std::int32_t* offsets;  // (neighbour, dy and dx)
  Index reach;                  // the largest offset
  double full_step_px;
  float* line;  // scratch: a row, and `reach` on either side
};

// The step from each cell's disparity to each neighbour's: in pixels, and scaled to -1..1. The
// border is repeated.
KERNEL(neighbour_steps, Neighbours) {
  const Planar disparity = args.disparity_px;
  const Vec scale = splat(1 / args.full_step_px);
  for (Index neighbour = 0; neighbour < args.steps.planes; ++neighbour) {
    const Index dy = args.offsets[2 * neighbour], dx = args.offsets[2 * neighbour + 1];
    const float* const row = disparity.row(std::clamp<Index>(task + dy, 0, disparity.height - 1));
    float* const line = std::fill_n(args.line, args.reach, row[0]);
    std::fill_n(std::copy_n(row, disparity.width, line), args.reach, row[disparity.width - 1]);
    for (Index x = 0; x < disparity.width; x += kLanes) {
      const Vec step_px = load(line + x + dx) - disparity.at(task, 0, x);
      args.steps_px.at(task, neighbour, x) = step_px;
      args.steps.at(task, neighbour, x) = clamp(step_px * scale, -1, 1);
    }
  }
}

// The band's scores at fractional levels, for the cells from column `x` on.
INLINE Vec read_levels(const Planar& band, Index y, Index x, Vec level, Vec highest) {
  const Ints lanes = __builtin_convertvector(count_from(0), Ints);
  return interpolate(band.row(y) + x, lanes, band.plane_stride, level, highest);
}

struct LookUp {
  Planar scores, disparity_px, steps_px;
  struct {
    Planar band;  // with no planes, if it is not in use
    Index radius;
  } windows[3];
  double level_px, edge_margin;
};

// BandVolume.look_up: a window of each band around the disparity, then the first band at each
// neighbour's disparity.
KERNEL(look_up, LookUp) {
  const Planar& first = args.windows[0].band;
  const auto top = static_cast<double>(first.planes - 2);
  const Vec highest = splat(top + 1 - args.edge_margin), per_px = splat(1 / args.level_px);
  for (Index x = 0; x < first.width; x += kLanes) {
    const Vec level = splat(top) - args.disparity_px.at(task, 0, x) * per_px;
    Index tap = 0;
    for (const auto& [band, radius] : args.windows) {
      for (Index step = -radius; step <= radius && band.planes > 0; ++step) {
        args.scores.at(task, tap++, x) =
            read_levels(band, task, x, level + static_cast<float>(step), highest);
      }
    }
    for (Index neighbour = 0; neighbour < args.steps_px.planes; ++neighbour) {
      const Vec theirs = level - args.steps_px.at(task, neighbour, x) * per_px;
      args.scores.at(task, tap++, x) = read_levels(first, task, x, theirs, highest);
    }
  }
}

struct Pick {
  Planar output_px, disparity_px, steps_px, scores;
  Planar head;   // a residual, then a logit for each neighbour
  Index centre;  // the score at the cell's own disparity
  double score_scale, max_logit, residual_px;
};

// The end of PropagationUpdate: a soft pick among the cell and its neighbours, plus a residual.
KERNEL(pick_neighbour, Pick) {
  const Index neighbours = args.steps_px.planes, first_score = args.scores.planes - neighbours;
  const Vec scale = splat(args.score_scale), max_logit = splat(args.max_logit);
  for (Index x = 0; x < args.output_px.width; x += kLanes) {
    const Vec own_score = args.scores.at(task, args.centre, x);
    Vec total = splat(1), step_px = {};
    for (Index i = 0; i < neighbours; ++i) {
      const Vec advantage = (args.scores.at(task, first_score + i, x) - own_score) * scale;
      const Vec weight = exp(at_most(args.head.at(task, 1 + i, x) + advantage, max_logit));
      total += weight;
      step_px += weight * args.steps_px.at(task, i, x);
    }
    args.output_px.at(task, 0, x) = args.disparity_px.at(task, 0, x) + step_px / total +
                                    args.head.at(task, 0, x) * splat(args.residual_px);
  }
}

struct Upsampling {
  Planar output_px, disparity_px, steps_px;
  Planar logits;  // (neighbour, place in the cell)
  double own_weight;
};

// The end of GatedUpsampler: each pixel is a weighted mean of its cell and the cells around it.
KERNEL(upsample, Upsampling) {
  const Planar logits = args.logits, steps_px = args.steps_px;
  const Index places = logits.planes / steps_px.planes;
  for (Index x = 0; x < logits.width; x += kLanes) {
    write_cells(args.output_px, logits, task, x, [&](Index place) {
      Vec total = splat(args.own_weight), step_px = {};
      for (Index neighbour = 0; neighbour < steps_px.planes; ++neighbour) {
        const Vec weight = sigmoid(logits.at(task, neighbour * places + place, x));
        total += weight;
        step_px += weight * steps_px.at(task, neighbour, x);
      }
      return args.disparity_px.at(task, 0, x) + step_px / total;
    });
  }
}
