// Muon's Newton-Schulz iteration, whose small products are slow in PyTorch.
#include "training.h"

namespace training {

// Repeats X = X (a + b G + c G G) in place, where G = X^T X. `columns` is a multiple of kLanes.
EXPORT void newton_schulz(float* matrix, Index rows, Index columns, Index rounds, double a,
                          double b, double c) {
  constexpr Index kRowsAtOnce = 48, kStrip = Index{2} * kLanes;
  const Index n = columns;
  float* const gram = scratch((2 * n + kRowsAtOnce) * n);
  float *const factor = gram + n * n, *const next = factor + n * n;
  for (; rounds > 0; --rounds) {
    std::fill_n(gram, n * n, 0.0F);
    for (Index first = 0; first < rows; first += kRowsAtOnce) {
      const float* const part = matrix + first * n;
      // G is symmetric, so only its upper triangle is summed.
      for (Index j = 0; j < n; j += kStrip) {
        const Index width = std::min(kStrip, n - j), count = std::min(kRowsAtOnce, rows - first);
        compute({part, 1, n, part + j, n, gram + j, n, j + width, count, width, gram + j, n});
      }
    }
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < i; ++j) gram[i * n + j] = gram[j * n + i];
    }
    compute({gram, n, 1, gram, n, factor, n, n, n, n});
    for (Index i = 0; i < n * n; ++i) {
      factor[i] = static_cast<float>(b) * gram[i] + static_cast<float>(c) * factor[i];
    }
    for (Index i = 0; i < n; ++i) factor[i * n + i] += static_cast<float>(a);
    for (Index first = 0; first < rows; first += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, rows - first);
      compute({matrix + first * n, n, 1, factor, n, next, n, count, n, n});
      std::copy_n(next, count * n, matrix + first * n);
    }
  }
}

}  // namespace training
