// Products of small dense matrices and vectors, where a call to BLAS would cost more than it does.
#pragma once

#include "cpu/simd.h"

namespace rv::RV_TARGET {

inline double inner(const double* a, const double* b, int64_t count) {
  const int64_t whole = count - count % kLanes<double>;
  double sum = lane_sum<double>(
      sum_vectors<double>(whole, [&](int64_t i, int) { return load(a + i) * load(b + i); }));
  for (int64_t i = whole; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// out = Σ weights[k × step] × rows[k], with the sums in registers.
inline void combine(const double* weights, int64_t step, const double* rows, int64_t count,
                    int64_t width, double* out) {
  constexpr int N = kLanes<double>;
  if (width < N) {
    for (int64_t i = 0; i < width; ++i) {
      out[i] = 0;
      for (int64_t k = 0; k < count; ++k) out[i] += weights[k * step] * rows[k * width + i];
    }
    return;
  }
  for (int64_t start = 0; start < width; start += 4 * N) {
    int64_t at[4];  // vectors past the end move back, and repeat some work
    Vec<double> sums[4] = {};
    for (int j = 0; j < 4; ++j) at[j] = smaller(start + j * N, width - N);
    for (int64_t k = 0; k < count; ++k) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) sums[j] += weights[k * step] * load(rows + k * width + at[j]);
    }
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) store(out + at[j], sums[j]);
  }
}

inline void add_scaled(double* __restrict out, double factor, const double* __restrict x,
                       int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] += factor * x[i];
}

}  // namespace rv::RV_TARGET
