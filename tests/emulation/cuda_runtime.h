// Stands in for CUDA's header of the same name, so that .cu files compile and run as plain C++.
// It covers what csrc/cuda uses; names, signatures and enum values are CUDA's.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>

#include "block.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__  // Empty because libstdc++ writes __attribute__((__noinline__)).
#define __launch_bounds__(...)

// Device side.

inline void __syncthreads(emulation::CallSite site = emulation::here()) {
  emulation::vote_in_block(false, site);
}

inline int __syncthreads_or(int predicate, emulation::CallSite site = emulation::here()) {
  return emulation::vote_in_block(predicate != 0, site);
}

inline int __syncthreads_and(int predicate, emulation::CallSite site = emulation::here()) {
  return !emulation::vote_in_block(predicate == 0, site);
}

inline void __syncwarp(unsigned mask = ~0u, emulation::CallSite site = emulation::here()) {
  emulation::synchronize_warp(mask, site);
}

namespace emulation {

// A shuffle splits the warp into segments of `width` lanes.
inline int segment_start(int width) { return lane() & ~(width - 1); }

template <class T>
T shuffle(unsigned mask, T value, int source_lane, CallSite site) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "CUDA shuffles only scalars");
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = exchange_in_warp(mask, bits, source_lane, site);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace emulation

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize,
              emulation::CallSite site = emulation::here()) {
  return emulation::shuffle(mask, value, emulation::segment_start(width) + (source & (width - 1)),
                            site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                 emulation::CallSite site = emulation::here()) {
  const int source = emulation::lane() - static_cast<int>(delta);
  const bool reachable = source >= emulation::segment_start(width);
  return emulation::shuffle(mask, value, reachable ? source : emulation::lane(), site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                   emulation::CallSite site = emulation::here()) {
  const int source = emulation::lane() + static_cast<int>(delta);
  const bool reachable = source < emulation::segment_start(width) + width;
  return emulation::shuffle(mask, value, reachable ? source : emulation::lane(), site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize,
                  emulation::CallSite site = emulation::here()) {
  const int source = emulation::lane() ^ lane_mask;
  const bool reachable = source < emulation::segment_start(width) + width;
  return emulation::shuffle(mask, value, reachable ? source : emulation::lane(), site);
}

void sincospi(double x, double* sine, double* cosine);
void sincospif(float x, float* sine, float* cosine);

template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
T max(T a, T b) {
  return a < b ? b : a;
}

// Host side.

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101,
  cudaErrorLaunchFailure = 719,
};

enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
  cudaMemcpyDefault = 4,
};

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };

enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
};

using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  struct cudaLaunchAttribute_st* attrs;
  unsigned numAttrs;
};

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value);
cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream = nullptr);
cudaError_t cudaMemsetAsync(void* destination, int value, std::size_t bytes,
                            cudaStream_t stream = nullptr);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

namespace emulation {
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::function<void()>& thread_body);
}

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  const auto launch_with = [&](Parameters... converted) {
    return emulation::launch(*config, reinterpret_cast<const void*>(kernel),
                             [&] { kernel(converted...); });
  };
  return launch_with(std::forward<Arguments>(arguments)...);
}
