// Changes of layout and of size. A task is one row of the output.
#include "tensor.h"

struct Layouts {
  Planar planar;
  Blocked blocked;
};

KERNEL(to_planar, Layouts) {
  const Planar planar = args.planar;
  for (Index first = 0; first < planar.planes; first += kLanes) {
    const Vec* const pixels = args.blocked.pixels(task, first / kLanes);
    for (Index x = 0; x < planar.width; x += kLanes) {
      Vec square[kLanes];
      UNROLL for (int i = 0; i < kLanes; ++i) square[i] = pixels[x + i];
      transpose(square);
      UNROLL for (int i = 0; i < kLanes; ++i) {
        if (first + i < planar.planes) planar.at(task, first + i, x) = square[i];
      }
    }
  }
}

KERNEL(to_blocked, Layouts) {
  const Planar planar = args.planar;
  for (Index first = 0; first < planar.planes; first += kLanes) {
    Vec* const pixels = args.blocked.pixels(task, first / kLanes);
    for (Index x = 0; x < planar.width; x += kLanes) {
      Vec square[kLanes];
      UNROLL for (int i = 0; i < kLanes; ++i) {
        square[i] = first + i < planar.planes ? planar.at(task, first + i, x) : Vec{};
      }
      transpose(square);
      UNROLL for (int i = 0; i < kLanes; ++i) pixels[x + i] = square[i];
    }
  }
}

struct Nearest {
  Blocked output, coarse;
};

KERNEL(enlarge_nearest, Nearest) {
  for (Index block = 0; block < args.output.planes; ++block) {
    const Vec* const from = args.coarse.pixels(task / 2, block);
    Vec* const to = args.output.pixels(task, block);
    for (Index x = 0; x < args.coarse.width; ++x) to[2 * x] = to[2 * x + 1] = from[x];
  }
}

struct AddEnlarged {
  Blocked output, fine, coarse;
};

// Adds a map of half the size, enlarged bilinearly between pixel centres.
KERNEL(add_enlarged, AddEnlarged) {
  const Blocked& coarse = args.coarse;
  const Index other_y = std::clamp<Index>(task / 2 + task % 2 * 2 - 1, 0, coarse.height - 1);
  for (Index block = 0; block < coarse.planes; ++block) {
    const Vec *near = coarse.pixels(task / 2, block), *far = coarse.pixels(other_y, block);
    const Vec* const fine = args.fine.pixels(task, block);
    Vec* const to = args.output.pixels(task, block);
    const auto column = [=](Index x) { return 0.75F * near[x] + 0.25F * far[x]; };
    Vec before = column(0), here = before;
    for (Index x = 0; x < coarse.width; ++x) {
      const Vec after = column(std::min(x + 1, coarse.width - 1));
      to[2 * x] = fine[2 * x] + 0.75F * here + 0.25F * before;
      to[2 * x + 1] = fine[2 * x + 1] + 0.75F * here + 0.25F * after;
      before = here;
      here = after;
    }
  }
}

struct Halve {
  Planar output, input;
};

// The mean of each 2x2 pixels.
KERNEL(halve, Halve) {
  for (Index plane = 0; plane < args.output.planes; ++plane) {
    const float *upper = args.input.row(2 * task, plane),
                *lower = args.input.row(2 * task + 1, plane);
    float* __restrict const to = args.output.row(task, plane);
    for (Index x = 0; x < args.output.width; ++x) {
      to[x] = (upper[2 * x] + lower[2 * x] + (upper[2 * x + 1] + lower[2 * x + 1])) * 0.25F;
    }
  }
}
