// Direct convolutions. A task is one row of the output, and the padding is zeros.
#include "epilogue.h"
#include "multiply.h"

struct Pointwise {
  Epilogue epilogue;
  Blocked inputs[kMaxInputs];
  const Vec* weights;  // (output block, input channel)
  Vec* sums;           // scratch: (output block, kRowPixels)
};

KERNEL(convolve_pointwise, Pointwise) {
  const Blocked& output = args.epilogue.output;
  for (Index start = 0; start < output.width; start += kRowPixels) {
    const Index count = std::min(kRowPixels, output.width - start);
    for (Index x = 0; x < count; x += kGroup) {
      std::array<Operand, kMaxInputs> inputs{};
      for (int i = 0; i < kMaxInputs && args.inputs[i].planes > 0; ++i) {
        const Blocked& input = args.inputs[i];
        inputs[i] = {input.row(task) + (start + x) * kLanes, input.planes, input.plane_stride};
      }
      args.epilogue.prefetch_pixels(task, start + x, kGroup);
      multiply(inputs, args.weights, output.planes, args.sums + x, kRowPixels);
    }
    for (Index block = 0; block < output.planes; ++block) {
      args.epilogue.finish(args.sums + block * kRowPixels, task, block, start, count);
    }
  }
}

// Copies every `stride`-th pixel of a row from column `x` on, with zeros outside the map.
INLINE void copy_group(const Blocked& input, Index y, Index block, Index x, Index stride, Vec* to) {
  if (y < 0 || y >= input.height) return (void)std::fill_n(to, kGroup, Vec{});
  const Vec* const row = input.pixels(y, block);
  if (x >= 0 && x + (kGroup - 1) * stride < input.width) {
    UNROLL for (int i = 0; i < kGroup; ++i) to[i] = row[x + i * stride];
    return;
  }
  for (int i = 0; i < kGroup; ++i, x += stride) to[i] = x >= 0 && x < input.width ? row[x] : Vec{};
}

struct Direct {
  Epilogue epilogue;
  Blocked inputs[kMaxInputs];
  const Vec* weights;  // (output block, kernel row, kernel column, input channel)
  Index kernel, stride;
  Vec* patches;  // scratch: (kernel row, kernel column, input block, kGroup)
  Vec* sums;     // scratch: (output block, kGroup)
};

KERNEL(convolve_direct, Direct) {
  const Blocked& output = args.epilogue.output;
  const Index reach = args.kernel / 2;
  for (Index x = 0; x < output.width; x += kGroup) {
    Index blocks = 0;
    for (Index dy = -reach; dy <= reach; ++dy) {
      for (Index dx = -reach; dx <= reach; ++dx) {
        for (const Blocked& input : args.inputs) {
          for (Index block = 0; block < input.planes; ++block) {
            copy_group(input, task * args.stride + dy, block, x * args.stride + dx, args.stride,
                       args.patches + kGroup * blocks++);
          }
        }
      }
    }
    multiply(std::array{operand(args.patches, blocks, kGroup)}, args.weights, output.planes,
             args.sums, kGroup);
    for (Index block = 0; block < output.planes; ++block) {
      args.epilogue.finish(args.sums + block * kGroup, task, block, x, kGroup);
    }
  }
}

struct Depthwise {
  Epilogue epilogue;
  Blocked input;
  const Vec* weights;  // (block, kernel row, kernel column)
  Index kernel, stride;
};

KERNEL(convolve_depthwise, Depthwise) {
  const Blocked& output = args.epilogue.output;
  const Index reach = args.kernel / 2;
  for (Index block = 0; block < output.planes; ++block) {
    for (Index x = 0; x < output.width; x += kGroup) {
      const Vec* weight = args.weights + block * args.kernel * args.kernel;
      Vec sums[kGroup] = {}, taps[kGroup];
      for (Index dy = -reach; dy <= reach; ++dy) {
        for (Index dx = -reach; dx <= reach; ++dx, ++weight) {
          copy_group(args.input, task * args.stride + dy, block, x * args.stride + dx, args.stride,
                     taps);
          UNROLL for (int i = 0; i < kGroup; ++i) sums[i] += taps[i] * *weight;
        }
      }
      args.epilogue.finish(sums, task, block, x, kGroup);
    }
  }
}
