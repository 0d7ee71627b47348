// What follows a convolution's sums while they are still in the cache.
#pragma once

#include "tensor.h"

// In the order of `Activation` in convolutions.py. `x` is the sum plus the bias and the addend.
enum class Activation : Index {
  kNone,
  kRelu,
  kTanh,
  kResidual,  // relu(state + relu(x))
  kGruGates,  // sigmoid(x) in the first half of the channels, and that times state in the second
  kGruState,  // state + gate * (tanh(x) - state)
};

struct Epilogue {
  Blocked output, addend, state, gate;
  const Vec* bias;
  Activation activation;

  INLINE void prefetch_pixels(Index y, Index x, Index count) const {
    UNROLL for (const Blocked* each : {&output, &addend, &state, &gate})
        each->prefetch(y, x, count);
  }

  // Writes `count` pixels of one block, from column `x` of row `y` on.
  void finish(const Vec* sums, Index y, Index block, Index x, Index count) const {
    Vec* const to = output.pixels(y, block) + x;
    const Vec offset = bias[block];
    const auto apply = [&](auto activate) {
      if (addend.data == nullptr) {
        for (Index i = 0; i < count; ++i) to[i] = activate(sums[i] + offset, i);
      } else {
        const Vec* const added = addend.pixels(y, block) + x;
        for (Index i = 0; i < count; ++i) to[i] = activate(sums[i] + offset + added[i], i);
      }
    };
    switch (activation) {
      case Activation::kNone:
        return apply([](Vec sum, Index) { return sum; });
      case Activation::kRelu:
        return apply([](Vec sum, Index) { return relu(sum); });
      case Activation::kTanh:
        return apply([](Vec sum, Index) { return tanh(sum); });
      case Activation::kResidual: {
        const Vec* const shortcut = state.pixels(y, block) + x;
        return apply([=](Vec sum, Index i) { return relu(shortcut[i] + relu(sum)); });
      }
      case Activation::kGruGates: {
        if (block < state.planes) return apply([](Vec sum, Index) { return sigmoid(sum); });
        const Vec* const hidden = state.pixels(y, block - state.planes) + x;
        return apply([=](Vec sum, Index i) { return sigmoid(sum) * hidden[i]; });
      }
      case Activation::kGruState: {
        const Vec* const hidden = state.pixels(y, block) + x;
        const Vec* const update = gate.pixels(y, block) + x;
        return apply(
            [=](Vec sum, Index i) { return hidden[i] + update[i] * (tanh(sum) - hidden[i]); });
      }
    }
  }
};

// The inputs of a convolution are joined on the channel axis. Those not in use have no planes.
constexpr int kMaxInputs = 3;
