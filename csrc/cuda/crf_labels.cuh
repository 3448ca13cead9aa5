// One pixel's labels in a warp: label `lane + 32 k` is in each lane's k-th register.
#pragma once

#include "common/crf.h"
#include "cuda/launch.cuh"

namespace rv::cuda::crf {

__device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }

template <class T, int K>
struct Labels {
  T at[K];

  template <class Body>
  __device__ __forceinline__ static void each(Body body) {
    // Too many labels for the registers stay in local memory.
#pragma unroll(K <= 8 ? K : 1)
    for (int k = 0; k < K; ++k) body(k, lane() + k * kWarp);
  }

  __device__ __forceinline__ static Labels load(const T* volume, int64_t pixel, int count, T rest) {
    Labels values;
    each([&](int k, int l) {
      values.at[k] = volume && l < count ? volume[pixel * count + l] : rest;
    });
    return values;
  }

  __device__ __forceinline__ void store(T* volume, int64_t pixel, int count) const {
    each([&](int k, int l) {
      if (l < count) volume[pixel * count + l] = at[k];
    });
  }

  __device__ __forceinline__ T least() const {
    T value = kInfinity<T>;
    each([&](int k, int) { value = fmin(value, at[k]); });
    return warp_reduce(value, [](T a, T b) { return fmin(a, b); });
  }

  // The least of each label's own value, and a neighbour's plus `step`.
  __device__ __forceinline__ Labels stepped(T step, int count) const {
    Labels lower, higher, result;
    each([&](int k, int) {
      lower.at[k] = __shfl_sync(0xffffffffu, at[k], lane() + kWarp - 1);
      higher.at[k] = __shfl_sync(0xffffffffu, at[k], lane() + 1);
    });
    each([&](int k, int l) {
      const T below = lane() > 0 ? lower.at[k] : lower.at[(k + K - 1) % K];
      const T above = lane() < kWarp - 1 ? higher.at[k] : higher.at[(k + 1) % K];
      const T nearest = fmin(l > 0 ? below : kInfinity<T>, l + 1 < count ? above : kInfinity<T>);
      result.at[k] = fmin(nearest + step, at[k]);
    });
    return result;
  }

  // If no label is allowed, the differences are NaN and the message is constant.
  __device__ __forceinline__ Labels message(T least, Penalties<T> penalties, int count) const {
    Labels result = stepped(penalties.step, count);
    each([&](int k, int) { result.at[k] = fmin(result.at[k] - least, penalties.jump); });
    return result;
  }
};

}  // namespace rv::cuda::crf
