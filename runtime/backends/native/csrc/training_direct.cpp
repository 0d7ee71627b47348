// Convolutions of any size and stride for training, as products with a few unfolded pixels at a
// time. Output channels are a multiple of kLanes, and weights are (row, column, input, output).
#include "training.h"

namespace training {
namespace {

constexpr Index kPixelsAtOnce = 48;

struct Unfolding {
  Map input, output;
  Index kernel, stride, padding;

  [[nodiscard]] Index depth() const { return kernel * kernel * input.channels; }
  [[nodiscard]] Index pitch() const { return divide_up(depth(), kLanes) * kLanes; }

  // Calls visit(in the input, in the rows, floats) for each piece that lies inside the input.
  template <class Visit>
  void for_each_piece(Index first, Index count, float* rows, Visit visit) const {
    Index x = first % output.width, y = first / output.width % output.height;
    Index image = first / (output.width * output.height);
    for (Index pixel = 0; pixel < count; ++pixel) {
      const Index top = y * stride - padding, left = x * stride - padding;
      const Index begin = std::max<Index>(0, -left), end = std::min(kernel, input.width - left);
      for (Index i = std::max<Index>(0, -top); i < std::min(kernel, input.height - top); ++i) {
        visit(input.at(image, top + i, left + begin),
              rows + pixel * pitch() + (i * kernel + begin) * input.channels,
              (end - begin) * input.channels);
      }
      if (++x < output.width) continue;
      x = 0;
      y = (y + 1) % output.height;
      image += y == 0 ? 1 : 0;
    }
  }

  // A row for each output pixel, and the rows' stride. Only a pointwise input may be a slice.
  [[nodiscard]] std::pair<const float*, Index> rows(Index first, Index count) const {
    if (kernel == 1 && stride == 1) return {input.at(first), input.pixel_stride};
    float* const rows = scratch(count * pitch());
    if (padding > 0) std::fill_n(rows, count * pitch(), 0.0F);
    for_each_piece(first, count, rows,
                   [](const float* from, float* to, Index size) { std::copy_n(from, size, to); });
    return {rows, pitch()};
  }
};

}  // namespace

EXPORT void direct_forward(const Map& input, const float* weights, const float* bias,
                           const Map& output, Index kernel, Index stride, Index padding) {
  const Unfolding unfolding{input, output, kernel, stride, padding};
  for (Index first = 0; first < output.pixels(); first += kPixelsAtOnce) {
    const Index count = std::min(kPixelsAtOnce, output.pixels() - first);
    const auto [rows, pitch] = unfolding.rows(first, count);
    compute({rows, pitch, 1, weights, output.channels, output.at(first), output.pixel_stride, count,
             unfolding.depth(), output.channels, bias});
  }
}

// Adds to the gradients in `weights` and `bias`.
EXPORT void direct_weight_gradient(const Map& input, const Map& gradient, float* weights,
                                   float* bias, Index kernel, Index stride, Index padding) {
  const Unfolding unfolding{input, gradient, kernel, stride, padding};
  const Index columns = gradient.channels;
  for (Index first = 0; first < gradient.pixels(); first += kPixelsAtOnce) {
    const Index count = std::min(kPixelsAtOnce, gradient.pixels() - first);
    const auto [rows, pitch] = unfolding.rows(first, count);
    compute({rows, 1, pitch, gradient.at(first), gradient.pixel_stride, weights, columns,
             unfolding.depth(), count, columns, weights, columns});
    add_rows(gradient.at(first), gradient.pixel_stride, count, columns, bias);
  }
}

// Adds to the gradient in `input`. These weights are transposed, with rows padded to kLanes.
EXPORT void direct_input_gradient(const Map& input, const float* weights, const Map& gradient,
                                  Index kernel, Index stride, Index padding) {
  const Unfolding unfolding{input, gradient, kernel, stride, padding};
  const Index pitch = unfolding.pitch();
  float* const rows = scratch(kPixelsAtOnce * pitch);
  for (Index first = 0; first < gradient.pixels(); first += kPixelsAtOnce) {
    const Index count = std::min(kPixelsAtOnce, gradient.pixels() - first);
    compute({gradient.at(first), gradient.pixel_stride, 1, weights, pitch, rows, pitch, count,
             gradient.channels, pitch});
    unfolding.for_each_piece(first, count, rows, [](float* to, const float* from, Index size) {
      for (Index i = 0; i < size; ++i) to[i] += from[i];
    });
  }
}

}  // namespace training
