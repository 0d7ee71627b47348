// The two convolutions of ContrastStem that read the image. A task is one row at stride 4.
#include "multiply.h"
#include "tensor.h"

struct Stem {
  Blocked texture, colour;
  const std::uint8_t* image;   // (4 * height, 4 * width, RGB)
  const Vec* texture_weights;  // (output block, 6 rows, 6 columns, RGB)
  const Vec* colour_weights;   // (output block, 4 rows, 4 columns, RGB)
  Index channels;
  double contrast_floor;
  float* lines;  // scratch: 6 rows of the image, after one pixel of padding
  Index line_stride;
};

KERNEL(contrast_stem, Stem) {
  constexpr int kRgb = 3, kStride = 4, kPixelStride = kStride * kRgb;
  const Blocked &texture = args.texture, &colour = args.colour;
  const Index length = texture.width * kPixelStride;
  for (Index i = 0; i < 6; ++i) {
    const Index y = task * kStride - 1 + i;
    float* const line = args.lines + i * args.line_stride;
    float* end = std::fill_n(line, kRgb, 0.0F);
    if (y >= 0 && y < texture.height * kStride) {
      end = std::copy_n(args.image + y * length, length, end);
    }
    std::fill(end, line + args.line_stride, 0.0F);
  }
  for (Index x = 0; x < texture.width; x += kGroup) {
    const float* const corner = args.lines + x * kPixelStride;
    multiply<6 * kRgb, kPixelStride>(std::array{Operand{corner, 6, args.line_stride}},
                                     args.texture_weights, texture.planes,
                                     texture.pixels(task, 0) + x, texture.plane_stride / kLanes);
    multiply<4 * kRgb, kPixelStride>(
        std::array{Operand{corner + args.line_stride + kRgb, 4, args.line_stride}},
        args.colour_weights, colour.planes, colour.pixels(task, 0) + x,
        colour.plane_stride / kLanes);
  }
  const Vec share = 1.0F / splat(static_cast<double>(args.channels));
  const Vec floor = splat(args.contrast_floor);
  for (Index x = 0; x < texture.width; ++x) {
    Vec strength = {};
    for (Index block = 0; block < texture.planes; ++block) {
      strength += abs(texture.pixels(task, block)[x]);
    }
    const Vec gain = 1.0F / (sum_lanes(strength) * share + floor);
    for (Index block = 0; block < texture.planes; ++block) texture.pixels(task, block)[x] *= gain;
  }
}
