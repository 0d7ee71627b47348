// The evidence and the outputs of network/confidence.py. A task is one row of cells.
#include "multiply.h"
#include "pixel_shuffle.h"

namespace {

constexpr Index kCell = 4;

// Three times the grey level of each pixel.
void sum_channels(const std::uint8_t* rgb, Index width, float* __restrict to) {
  for (Index x = 0; x < width; ++x, rgb += 3) to[x] = static_cast<float>(rgb[0] + rgb[1] + rgb[2]);
}

}  // namespace

struct Warp {
  Planar pixels;     // (left view less the warped right one, left view), in grey levels
  Planar cell_sums;  // of those two
  Planar disparity_px;
  const std::uint8_t *left, *right;  // (height, width, RGB)
  double edge_margin_px;
  float* line;  // scratch: a row of pixels
};

KERNEL(warp_residual, Warp) {
  const Planar pixels = args.pixels;
  const Index width = pixels.width, first_y = task * kCell;
  const Vec last_x = splat(static_cast<double>(width - 1)) - splat(args.edge_margin_px);
  for (Index y = first_y; y < first_y + kCell; ++y) {
    sum_channels(args.left + 3 * y * width, width, pixels.row(y, 1));
    sum_channels(args.right + 3 * y * width, width, args.line);
    for (Index x = 0; x < width; x += kLanes) {
      const Vec right =
          interpolate(args.line, Ints{}, 1, count_from(x) - args.disparity_px.at(y, 0, x), last_x);
      const Vec left = pixels.at(y, 1, x);
      pixels.at(y, 0, x) = (left - right) * (1.0F / 3);
      pixels.at(y, 1, x) = left * (1.0F / 3);
    }
  }
  for (Index plane = 0; plane < pixels.planes; ++plane) {
    for (Index x = 0; x < width; x += kLanes) {
      Vec sum = {};
      for (Index y = first_y; y < first_y + kCell; ++y) sum += pixels.at(y, plane, x);
      store(args.line + x, sum);
    }
    float* __restrict const sums = args.cell_sums.row(task, plane);
    for (Index x = 0; x < args.cell_sums.width; ++x) {
      const float* const cell = args.line + x * kCell;
      sums[x] = cell[0] + cell[1] + (cell[2] + cell[3]);
    }
  }
}

struct Evidence {
  Blocked output;
  Planar pixels, cell_sums;
  const Vec* weights;  // (output block, 2 planes, 4 rows, 4 columns)
  double half_level;
  float* lines;  // scratch: (2 planes, 4 rows), and then one more
  Index line_stride;
};

// The rest of `photometric_evidence`, and the convolution that reads it.
KERNEL(convolve_evidence, Evidence) {
  const Planar cells = args.cell_sums;
  const Index first_y = std::max<Index>(task - 1, 0), end_y = std::min(task + 2, cells.height);
  const Index rows = cells.planes * kCell, stride = args.line_stride;
  const Vec half_level = splat(args.half_level),
            last_x = splat(static_cast<double>(cells.width - 1));
  float* const means = args.lines + rows * stride;
  for (Index plane = 0; plane < cells.planes; ++plane) {
    // This plane's first line is not written yet, so it holds the sums down each column of cells.
    float* const lines = args.lines + plane * kCell * stride;
    for (Index x = 0; x < cells.width; x += kLanes) {
      Vec sum = {};
      for (Index y = first_y; y < end_y; ++y) sum += cells.at(y, plane, x);
      store(lines + 1 + x, sum);
    }
    lines[0] = lines[1 + cells.width] = 0;
    for (Index x = 0; x < cells.width; x += kLanes) {
      const Vec columns = at_most(count_from(x + 1), last_x) - relu(count_from(x - 1)) + 1.0F;
      const Vec mean = (load(lines + x) + load(lines + x + 1) + load(lines + x + 2)) /
                       (columns * static_cast<float>((end_y - first_y) * kCell * kCell));
      UNROLL for (int lane = 0; lane < kLanes; ++lane)
          std::fill_n(means + (x + lane) * kCell, kCell, mean[lane]);
    }
    for (Index row = 0; row < kCell; ++row) {
      for (Index x = 0; x < args.pixels.width; x += kLanes) {
        const Vec deviation = abs(args.pixels.at(task * kCell + row, plane, x) - load(means + x));
        store(lines + row * stride + x, deviation / (deviation + half_level));
      }
    }
  }
  for (Index x = 0; x < cells.width; x += kGroup) {
    multiply<kCell, kCell>(std::array{Operand{args.lines + x * kCell, rows, stride}}, args.weights,
                           args.output.planes, args.output.pixels(task, 0) + x,
                           args.output.plane_stride / kLanes);
  }
}

struct Probabilities {
  Planar confidence, too_near;  // the second is optional
  Planar logits;                // (place in the cell), and then the cell's logit for too near
};

// ConfidenceLogits.probabilities, after the pixel shuffle.
KERNEL(pixel_probabilities, Probabilities) {
  const Planar logits = args.logits;
  const auto near = [&](Index x) { return sigmoid(logits.at(task, logits.planes - 1, x)); };
  const bool has_too_near = args.too_near.data != nullptr;
  for (Index x = 0; x < logits.width; x += kLanes) {
    const Vec too_near = has_too_near ? near(x) : Vec{};
    write_cells(args.confidence, logits, task, x, [&](Index place) {
      return sigmoid(logits.at(task, place, x)) * (1.0F - too_near);
    });
    if (has_too_near) write_cells(args.too_near, logits, task, x, [=](Index) { return too_near; });
  }
}
