// Launches, block memory and block-wide sums. Every kernel starts through launch().
//
// Blocks never communicate within a launch and nothing uses atomics, so results repeat exactly.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/arena.h"

namespace rv::cuda {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 256;
// The start of shared memory holds one partial result for each warp.
constexpr int kReductionBytes = kMaxThreads / kWarp * sizeof(double);

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not report it again
  throw std::runtime_error(std::string("CUDA error in Resolvent: ") + cudaGetErrorString(status));
}

// Makes the tensors' device current for as long as an op runs.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Context& context) : device_(context.device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
};

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

inline int device_attribute(const Context& context, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, context.device));
  return value;
}

__device__ __forceinline__ unsigned char* shared_memory() {
#ifdef RV_EMULATED
  return emulation::shared_memory();
#else
  extern __shared__ __align__(16) unsigned char memory[];
  return memory;
#endif
}

// A block's own memory: shared where it fits, otherwise a stretch of global memory.
struct Workspace {
  unsigned char* global;
  int64_t bytes;

  __device__ __forceinline__ Arena arena() const {
    return {global ? global + blockIdx.x * bytes : shared_memory() + kReductionBytes};
  }
};

struct Grid {
  int blocks, threads;
  Workspace workspace;
};

// Enough blocks to fill the card; they loop over the tasks. `parallelism` is how many threads
// one task can keep busy.
inline Grid plan_grid(Context& context, int64_t tasks, int64_t parallelism, int64_t bytes = 0) {
  const int processors = device_attribute(context, cudaDevAttrMultiProcessorCount);
  const int threads =
      int(smaller<int64_t>(kMaxThreads, ceil_div(larger<int64_t>(parallelism, 1), kWarp) * kWarp));
  const bool fits =
      bytes + kReductionBytes <= device_attribute(context, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int blocks = int(smaller<int64_t>(tasks, processors * (fits ? 2048 / threads : 1)));
  return {blocks, threads, {fits ? nullptr : allocate(context, blocks * bytes), bytes}};
}

template <class... Parameters, class... Arguments>
void launch(const Context& context, const Grid& grid, void (*kernel)(Parameters...),
            Arguments... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too many bytes of kernel parameters");
  if (grid.blocks < 1 || grid.threads % kWarp != 0 || grid.threads > kMaxThreads) {
    throw std::logic_error("Resolvent planned an impossible CUDA launch");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.blocks);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = kReductionBytes + (grid.workspace.global ? 0 : grid.workspace.bytes);
  config.stream = stream_of(context);
  if (config.dynamicSmemBytes > 48 * 1024) {
    // Always the card's limit, so that two host threads cannot lower it for each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               device_attribute(context, cudaDevAttrMaxSharedMemoryPerBlockOptin)));
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class Body>
__device__ __forceinline__ void for_block_tasks(int64_t tasks, Body body) {
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) body(task);
}

template <class Integer, class Body>
__device__ __forceinline__ void for_threads(Integer count, Body body) {
  for (Integer i = threadIdx.x; i < count; i += blockDim.x) body(i);
}

// Over each run of `lanes` lanes, a power of two. All the lanes of a run get the same result.
template <class T, class Join>
__device__ __forceinline__ T warp_reduce(T value, Join join, int lanes = kWarp) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = join(value, __shfl_xor_sync(0xffffffffu, value, distance));
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value, int lanes = kWarp) {
  return warp_reduce(value, [](T a, T b) { return a + b; }, lanes);
}

// Every thread gets the same result. It is also a barrier.
template <class Join>
__device__ __forceinline__ double block_reduce(double value, Join join) {
  value = warp_reduce(value, join);
  double* partials = reinterpret_cast<double*>(shared_memory());
  if (threadIdx.x % kWarp == 0) partials[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = partials[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = join(value, partials[warp]);
  __syncthreads();
  return value;
}

__device__ __forceinline__ double block_sum(double value) {
  return block_reduce(value, [](double a, double b) { return a + b; });
}

__device__ __forceinline__ double block_max(double value) {
  return block_reduce(value, [](double a, double b) { return larger(a, b); });
}

}  // namespace rv::cuda
