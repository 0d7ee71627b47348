// What Python asks of a build of the library before it uses one.
#include "simd.h"

EXPORT const Index lanes = kLanes;
EXPORT const Index source_checksum = SOURCE_CHECKSUM;

// The widest vectors that this CPU and its system support. Ask the baseline build, which runs on
// every CPU.
EXPORT int widest_lanes() {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    return 16;
  }
  if (avx2) return 8;
#endif
  return 4;
}
