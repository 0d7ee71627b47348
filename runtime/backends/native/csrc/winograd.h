// The transforms of Winograd's F(4x4, 3x3) along one axis, for inference and for training (Lavin
// and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016).
#pragma once

#include "simd.h"

// The paper's B^T, on six values. They go to every `stride`-th place.
INLINE void transform_input(Vec d0, Vec d1, Vec d2, Vec d3, Vec d4, Vec d5, Vec* to, Index stride) {
  const Vec even4 = d4 - 4.0F * d2, odd4 = d3 - 4.0F * d1, even = d4 - d2, odd = d3 - d1;
  to[0] = 4.0F * d0 + (d4 - 5.0F * d2);
  to[stride] = even4 + odd4;
  to[2 * stride] = even4 - odd4;
  to[3 * stride] = even + 2.0F * odd;
  to[4 * stride] = even - 2.0F * odd;
  to[5 * stride] = 4.0F * d1 + (d5 - 5.0F * d3);
}

// The paper's A^T, from six values to four.
INLINE void transform_output(const Vec* from, Index from_stride, Vec* to, Index stride) {
  const Vec m1 = from[from_stride], m2 = from[2 * from_stride];
  const Vec m3 = from[3 * from_stride], m4 = from[4 * from_stride];
  const Vec near_sum = m1 + m2, near_difference = m1 - m2;
  const Vec far_sum = m3 + m4, far_difference = m3 - m4;
  to[0] = from[0] + near_sum + far_sum;
  to[stride] = near_difference + 2.0F * far_difference;
  to[2 * stride] = near_sum + 4.0F * far_sum;
  to[3 * stride] = near_difference + 8.0F * far_difference + from[5 * from_stride];
}
