// 3x3 convolutions at stride 1 by Winograd's F(4x4, 3x3), which takes a quarter of the
// multiplications. Tiles are numbered along the rows, and a task is kGroup of them.
#include "winograd.h"

#include "epilogue.h"
#include "multiply.h"

namespace {

constexpr Index kTile = 4, kPatch = 6;
constexpr Index kColumns = kGroup * kTile + 2;

// Adjacent tiles of one task that lie in one row.
struct Run {
  Index y, x;  // of the first output pixel
  Index tiles;
};

// Adjacent patches share two columns, so the columns of the whole run are transformed first.
void transform_patches(const Blocked& input, Index block, Run run, Vec* to, Index point_stride) {
  static constexpr Vec kZeros[kColumns] = {};
  const Index left = run.x - 1, end = run.tiles * kTile + 2;
  const Index first = left < 0 ? 1 : 0, inside = std::min(end, input.width - left) - first;
  const Vec* rows[kPatch];
  for (Index i = 0; i < kPatch; ++i) {
    const Index y = run.y - 1 + i;
    rows[i] = y >= 0 && y < input.height ? input.pixels(y, block) + left + first : kZeros;
  }
  Vec columns[kPatch][kColumns];
  for (auto& row : columns) {
    row[0] = Vec{};
    std::fill(row + first + inside, row + end, Vec{});
  }
  for (Index x = 0; x < inside; ++x) {
    transform_input(rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x],
                    &columns[0][0] + first + x, kColumns);
  }
  for (Index i = 0; i < kPatch; ++i) {
    for (Index tile = 0; tile < run.tiles; ++tile) {
      const Vec* const d = columns[i] + tile * kTile;
      transform_input(d[0], d[1], d[2], d[3], d[4], d[5], to + i * kPatch * point_stride + tile,
                      point_stride);
    }
  }
}

void finish_tiles(const Epilogue& epilogue, Index block, Run run, const Vec* sums,
                  Index point_stride) {
  Vec rows[kPatch * kColumns], pixels[kTile * kColumns];
  for (Index i = 0; i < kPatch; ++i) {
    for (Index tile = 0; tile < run.tiles; ++tile) {
      transform_output(sums + i * kPatch * point_stride + tile, point_stride,
                       rows + i * kColumns + tile * kTile, 1);
    }
  }
  const Index count = run.tiles * kTile;
  for (Index x = 0; x < count; ++x) transform_output(rows + x, kColumns, pixels + x, kColumns);
  for (Index i = 0; i < std::min(kTile, epilogue.output.height - run.y); ++i) {
    epilogue.finish(pixels + i * kColumns, run.y + i, block, run.x, count);
  }
}

// Calls visit(run, its first tile's place in the task).
template <class Visit>
void for_each_run(const Blocked& output, Index task, Visit visit) {
  const Index across = divide_up(output.width, kTile), first = task * kGroup;
  const Index end = std::min(first + kGroup, across * divide_up(output.height, kTile));
  for (Index tile = first; tile < end;) {
    const Index column = tile % across, tiles = std::min(across - column, end - tile);
    visit(Run{tile / across * kTile, column * kTile, tiles}, tile - first);
    tile += tiles;
  }
}

}  // namespace

struct Winograd {
  Epilogue epilogue;
  Blocked inputs[kMaxInputs];
  const Vec* weights;  // transformed: (36 points, output block, input channel)
  // Scratch: (36 points, block, kGroup). The strides, in vectors, keep points in different sets of
  // the cache.
  Vec* patches;
  Index patches_stride;
  Vec* sums;
  Index sums_stride;
};

// Fetches two rows of a tile's output, and of the input of that tile in the next task. Spread over
// the products, this hides the wait for memory that the transforms would have.
INLINE void prefetch_tile(const Winograd& args, Index tile, Index first_row) {
  const Blocked& output = args.epilogue.output;
  const Index across = divide_up(output.width, kTile), next = tile + kGroup;
  for (Index row = first_row; row < first_row + 2; ++row) {
    if (const Index y = tile / across * kTile + row; row < kTile && y < output.height) {
      args.epilogue.prefetch_pixels(y, tile % across * kTile, kTile);
    }
    if (const Index y = next / across * kTile + row - 1; y >= 0 && y < output.height) {
      for (const Blocked& input : args.inputs) input.prefetch(y, next % across * kTile, kTile);
    }
  }
}

KERNEL(convolve_winograd, Winograd) {
  const Blocked& output = args.epilogue.output;
  Index blocks = 0;
  for (const Blocked& input : args.inputs) {
    for (Index block = 0; block < input.planes; ++block, ++blocks) {
      for_each_run(output, task, [&](Run run, Index place) {
        transform_patches(input, block, run, args.patches + blocks * kGroup + place,
                          args.patches_stride);
      });
    }
  }
  for (Index point = 0; point < kPatch * kPatch; ++point) {
    prefetch_tile(args, task * kGroup + point / 3, point % 3 * 2);
    multiply(std::array{operand(args.patches + point * args.patches_stride, blocks, kGroup)},
             args.weights + point * output.planes * blocks * kLanes, output.planes,
             args.sums + point * args.sums_stride, kGroup);
  }
  for (Index block = 0; block < output.planes; ++block) {
    for_each_run(output, task, [&](Run run, Index place) {
      finish_tiles(args.epilogue, block, run, args.sums + block * kGroup + place, args.sums_stride);
    });
  }
}
