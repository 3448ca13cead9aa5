// A few experts on a strip of 32 by 4 pixels, in the registers of one warp.
//
// A lane holds one column. It slides down each column of taps with a window of four pixels, so a
// value from shared memory and one load of the filters serve 32 products.
#pragma once

#include "common/experts.h"
#include "cuda/launch.cuh"

namespace rv::cuda::experts_tile {

constexpr int kStripRows = 4;

// The same tap of as many filters as are worked on together.
template <class T>
struct alignas(16) Taps {
  static constexpr int kCount = sizeof(T) == 4 ? 8 : 2;
  T of[kCount];
};

template <class T>
using Maps = T[Taps<T>::kCount][kStripRows];

template <class T>
struct ScalarMath {
#ifdef __CUDA_ARCH__
  // One instruction each in single precision, good to two units in the last place.
  static __device__ __forceinline__ T inverse(T v) {
    return sizeof(T) == 4 ? __fdividef(1, v) : 1 / v;
  }
  static __device__ __forceinline__ T inverse_root(T v) { return rsqrt(v); }
#else
  static __device__ __forceinline__ T inverse(T v) { return 1 / v; }
  static __device__ __forceinline__ T inverse_root(T v) { return T(1 / sqrt(v)); }
#endif
  static RV_KERNEL_FUNCTION T log1p(T v) { return sizeof(T) == 4 ? log1pf(v) : ::log1p(v); }
  static __device__ __forceinline__ T whole(T v) { return T(int(v)); }
};

template <class T, class Body>
__device__ __forceinline__ void for_maps(Body body) {
#pragma unroll
  for (int k = 0; k < Taps<T>::kCount; ++k) {
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) body(k, row);
  }
}

// The four pixels under a tap, as the tap moves down.
template <class T>
struct Window {
  T at[kStripRows];

  __device__ __forceinline__ void push(T value) {
#pragma unroll
    for (int row = 1; row < kStripRows; ++row) at[row - 1] = at[row];
    at[kStripRows - 1] = value;
  }

  __device__ __forceinline__ void start(const T* column, int pitch) {
#pragma unroll
    for (int row = 1; row < kStripRows; ++row) at[row] = column[(row - 1) * pitch];
  }
};

// In all three, `taps` go down the columns, and an image starts at this lane's first pixel.
template <class T>
__device__ __forceinline__ void filter(const Taps<T>* __restrict__ taps, int size, const T* image,
                                       int pitch, Maps<T>& maps) {
  for_maps<T>([&](int k, int row) { maps[k][row] = 0; });
#pragma unroll 1
  for (int b = 0; b < size; ++b) {
    Window<T> window;
    window.start(image + b, pitch);
#pragma unroll 2
    for (int a = 0; a < size; ++a) {
      window.push(image[(a + kStripRows - 1) * pitch + b]);
      const Taps<T> tap = *taps++;
      for_maps<T>([&](int k, int row) { maps[k][row] += tap.of[k] * window.at[row]; });
    }
  }
}

// `target` is this warp's own. Within a column of taps, no two lanes touch the same pixel.
template <class T>
__device__ __forceinline__ void add_transposed(const Taps<T>* __restrict__ taps, int size,
                                               const Maps<T>& maps, T* target, int pitch) {
#pragma unroll 1
  for (int b = 0; b < size; ++b) {
    Window<T> window{};
#pragma unroll 2
    for (int a = 0; a < size; ++a) {
      const Taps<T> tap = *taps++;
      for_maps<T>([&](int k, int row) { window.at[row] += tap.of[k] * maps[k][row]; });
      target[a * pitch + b] += window.at[0];
      window.push(0);
    }
#pragma unroll
    for (int row = 0; row < kStripRows - 1; ++row)
      target[(size + row) * pitch + b] += window.at[row];
    __syncwarp();
  }
}

// Sums each filter's value over the warp, into `sums`. Lanes swap halves of their values, so this
// takes hardly more shuffles than there are filters.
template <class T>
__device__ __forceinline__ void store_warp_sums(Taps<T> values, T* sums) {
  constexpr int kCount = Taps<T>::kCount, kLanesEach = kWarp / kCount;
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = lane & half * kLanesEach;
#pragma unroll
    for (int k = 0; k < kCount / 2; ++k) {
      if (k >= half) continue;
      const T low = values.of[k], high = values.of[k + half];
      values.of[k] = (upper ? high : low) +
                     __shfl_xor_sync(0xffffffffu, upper ? low : high, half * kLanesEach);
    }
  }
  const T sum = warp_sum(values.of[0], kLanesEach);
  if (lane % kLanesEach == 0) sums[lane / kLanesEach] = sum;
}

// sums (taps, filters) = the strip's sum of `first` times x under a tap, and `second` times v.
template <class T>
__device__ __forceinline__ void correlate(int size, const Maps<T>& first, const T* x,
                                          const Maps<T>& second, const T* v, int pitch, T* sums) {
#pragma unroll 1
  for (int b = 0; b < size; ++b) {
    Window<T> xs, vs;
    xs.start(x + b, pitch);
    vs.start(v + b, pitch);
#pragma unroll 1
    for (int a = 0; a < size; ++a, sums += Taps<T>::kCount) {
      xs.push(x[(a + kStripRows - 1) * pitch + b]);
      vs.push(v[(a + kStripRows - 1) * pitch + b]);
      Taps<T> own{};
      for_maps<T>([&](int k, int row) {
        own.of[k] += first[k][row] * xs.at[row];
        own.of[k] += second[k][row] * vs.at[row];
      });
      store_warp_sums(own, sums);
    }
  }
}

}  // namespace rv::cuda::experts_tile
