// What the potentials of common/experts.h need of vectors.
#pragma once

#include "cpu/simd.h"

namespace rv::RV_TARGET {

template <class T>
struct VectorMath {
  using V = Vec<T>;
  using Integers = decltype(V{} < V{});
  static constexpr int N = kLanes<T>;
  static constexpr bool kSingle = sizeof(T) == 4;

  static RV_INLINE V inverse(V v) { return T(1) / v; }

  static RV_INLINE V inverse_root(V v) {
    V result;
    for (int lane = 0; lane < N; ++lane) {
      result[lane] = kSingle ? __builtin_sqrtf(float(v[lane])) : T(__builtin_sqrt(v[lane]));
    }
    return inverse(result);
  }

  static RV_INLINE Integers integers(V v) { return __builtin_convertvector(v, Integers); }

  static RV_INLINE V whole(V v) { return __builtin_convertvector(integers(v), V); }

  // For z >= 0. With 1 + z = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
  static RV_INLINE V log1p(V z) {
    constexpr int kMantissa = kSingle ? 23 : 52, kTerms = kSingle ? 5 : 11;
    const Integers bits = Integers(T(1) + z);
    const Integers e = (bits - Integers(splat(T(0.7071067811865476)))) >> kMantissa;
    // z - z keeps a NaN, which the exponent would lose.
    const V above = e == 0 ? z : V(bits - (e << kMantissa)) - T(1) + (z - z);
    const V s = above / (above + T(2));
    V series{};
#pragma GCC unroll 16
    for (int term = kTerms - 1; term >= 0; --term)
      series = series * (s * s) + T(2) / T(2 * term + 1);
    return s * series + __builtin_convertvector(e, V) * T(0.6931471805599453);
  }

  // A table is padded to whole pairs of vectors.
  static RV_INLINE int padded(int entries) { return int(ceil_div(entries, 2 * N)) * 2 * N; }

  // A few permutations are quicker than a gather. kPairs is the table's length, or 0 for any.
  template <int kPairs>
  static RV_INLINE V look_up(const T* table, Integers index) {
    V result{};
#ifndef __clang__
    if constexpr (kPairs > 0) {
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair, table += 2 * N) {
        const V found = __builtin_shuffle(load(table), load(table + N), index);
        result = pair == 0 ? found : index >= 2 * N * pair ? found : result;
      }
      return result;
    }
#endif
#pragma GCC unroll 16
    for (int lane = 0; lane < N; ++lane) result[lane] = table[index[lane]];
    return result;
  }
};

}  // namespace rv::RV_TARGET
