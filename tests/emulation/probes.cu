// Small kernels, right and deliberately wrong, with which the emulator itself is tested.
// Each probe returns the runtime's error string.
#include <cuda_runtime.h>

#include <climits>
#include <vector>

#define PROBE extern "C" __attribute__((visibility("default"))) const char*

namespace {

constexpr unsigned kAllLanes = ~0u;
constexpr int kThreads = 64;

template <class T>
__device__ T* shared() {
  return reinterpret_cast<T*>(emulation::shared_memory());
}

template <class... Parameters, class... Arguments>
const char* launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, std::size_t shared_bytes,
                   Arguments... arguments) {
  const cudaLaunchConfig_t config{grid, block, shared_bytes, nullptr, nullptr, 0};
  return cudaGetErrorString(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Runs a kernel that has one int of global and one of shared memory for each thread.
const char* launch_on_scratch(void (*kernel)(int*, bool), bool faulty, unsigned blocks = 1) {
  std::vector<int> global(blocks * kThreads);
  return launch(kernel, blocks, kThreads, kThreads * sizeof(int), global.data(), faulty);
}

__global__ void do_nothing() {}

__global__ void write_indices(int* out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned rank = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[rank] = emulation::lane();
}

__global__ void rotate_through_shared(int* out, int steps) {
  int value = threadIdx.x;
  for (int step = 0; step < steps; ++step) {
    shared<int>()[threadIdx.x] = value;
    __syncthreads();
    value = shared<int>()[(threadIdx.x + 1) % blockDim.x];
    __syncthreads();
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

__global__ void vote_below(int* out, unsigned count) {
  const int any = __syncthreads_or(threadIdx.x < count);
  const int all = __syncthreads_and(threadIdx.x < count);
  out[threadIdx.x] = any + all;
}

__global__ void shuffle_ranks(double* out, int offset, int width) {
  const double rank = threadIdx.x;
  double* row = out + 4 * threadIdx.x;
  row[0] = __shfl_sync(kAllLanes, rank, offset, width);
  row[1] = __shfl_up_sync(kAllLanes, rank, offset, width);
  row[2] = __shfl_down_sync(kAllLanes, rank, offset, width);
  row[3] = __shfl_xor_sync(kAllLanes, rank, offset, width);
}

__global__ void shuffle_in_halves(float* out, int source) {
  const float rank = threadIdx.x;
  if (threadIdx.x < 16) {
    out[threadIdx.x] = __shfl_sync(0x0000ffff, rank, source);
  } else {
    out[threadIdx.x] = __shfl_sync(0xffff0000, rank, source);
  }
}

__global__ void read_then_clear_shared(float* out) {
  out[blockIdx.x] = *shared<float>();
  *shared<float>() = 0;
}

// Each of the rest is right unless `faulty`.

__global__ void barriers_in_branches(int*, bool faulty) {
  if (faulty && threadIdx.x == 5) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void return_before_barrier(int*, bool faulty) {
  if (faulty && threadIdx.x == 5) return;
  __syncthreads();
}

__global__ void lane_skips_shuffle(int* global, bool faulty) {
  if (!faulty || threadIdx.x != 5) global[threadIdx.x] = __shfl_xor_sync(kAllLanes, 1, 1);
  __syncthreads();
}

__global__ void lane_outside_mask(int*, bool faulty) { __syncwarp(kAllLanes << faulty); }

__global__ void global_overrun(int* global, bool faulty) { global[threadIdx.x + faulty] = 1; }

__global__ void shared_overrun(int*, bool faulty) { shared<int>()[threadIdx.x + faulty] = 1; }

__global__ void local_overrun(int* global, bool faulty) {
  int local[4] = {};
  int* volatile opaque = local;
  __syncthreads();
  global[threadIdx.x] = opaque[3 + faulty];
}

__global__ void index_overflow(int* global, bool faulty) {
  global[threadIdx.x] = (INT_MAX - 1 + faulty) + (global[threadIdx.x] + 1);
}

__global__ void read_before_barrier(int* global, bool faulty) {
  shared<int>()[threadIdx.x] = 1;
  if (!faulty) __syncthreads();
  // In the order that the emulator runs threads, this reads the right value even so.
  global[threadIdx.x] = shared<int>()[0];
}

__global__ void overwrite_before_barrier(int* global, bool faulty) {
  shared<int>()[threadIdx.x] = 1;
  __syncthreads();
  global[threadIdx.x] = shared<int>()[threadIdx.x ^ 1];
  if (!faulty) __syncthreads();
  shared<int>()[threadIdx.x] = 2;
  __syncthreads();
}

__global__ void warp_barrier_across_warps(int* global, bool faulty) {
  shared<int>()[threadIdx.x] = 1;
  __syncwarp();
  global[threadIdx.x] = shared<int>()[threadIdx.x ^ (faulty ? warpSize : 1)];
}

__global__ void shuffle_as_barrier(int* global, bool faulty) {
  shared<int>()[threadIdx.x] = 1;
  if (faulty) {
    __shfl_sync(kAllLanes, 0, 0);
  } else {
    __syncwarp();
  }
  global[threadIdx.x] = shared<int>()[threadIdx.x ^ 1];
}

__global__ void blocks_share_output(int* global, bool faulty) {
  shared<int>()[threadIdx.x] = 1;
  __syncthreads();
  global[(faulty ? 0 : blockIdx.x) * kThreads + threadIdx.x] = shared<int>()[0];
}

}  // namespace

PROBE empty_launch(const unsigned* grid, const unsigned* block, int shared_bytes, int allowed) {
  const cudaError_t error =
      cudaFuncSetAttribute(do_nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed);
  if (error != cudaSuccess) return cudaGetErrorString(error);
  return launch(do_nothing, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                shared_bytes);
}

PROBE launch_and_wait(cudaStream_t stream) {
  const cudaLaunchConfig_t config{1, 1, 0, stream, nullptr, 0};
  cudaLaunchKernelEx(&config, do_nothing);
  return cudaGetErrorString(cudaStreamSynchronize(stream));
}

PROBE lanes(int* out) { return launch(write_indices, {2, 3, 2}, {5, 4, 3}, 0, out); }

PROBE rotation(int* out, int blocks, int threads, int steps) {
  return launch(rotate_through_shared, blocks, threads, threads * sizeof(int), out, steps);
}

PROBE votes(int* out, unsigned count) { return launch(vote_below, 1, kThreads, 0, out, count); }

PROBE shuffles(double* out, int offset, int width) {
  return launch(shuffle_ranks, 1, kThreads, 0, out, offset, width);
}

PROBE half_warps(float* out, int source) {
  return launch(shuffle_in_halves, 1, warpSize, 0, out, source);
}

PROBE fresh_shared(float* out, int blocks, int shared_bytes) {
  return launch(read_then_clear_shared, blocks, 1, shared_bytes, out);
}

#define PLANTED_FAULT(kernel) \
  PROBE planted_##kernel(int faulty) { return launch_on_scratch(kernel, faulty); }

PLANTED_FAULT(barriers_in_branches)
PLANTED_FAULT(return_before_barrier)
PLANTED_FAULT(lane_skips_shuffle)
PLANTED_FAULT(lane_outside_mask)
PLANTED_FAULT(global_overrun)
PLANTED_FAULT(shared_overrun)
PLANTED_FAULT(local_overrun)
PLANTED_FAULT(index_overflow)
PLANTED_FAULT(read_before_barrier)
PLANTED_FAULT(overwrite_before_barrier)
PLANTED_FAULT(warp_barrier_across_warps)
PLANTED_FAULT(shuffle_as_barrier)

PROBE planted_blocks_share_output(int faulty) {
  return launch_on_scratch(blocks_share_output, faulty, /*blocks=*/3);
}
