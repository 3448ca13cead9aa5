// Cuts each batch item into chunks, one for a block, that leave several sums each.
#pragma once

#include "cuda/launch.cuh"

namespace rv::cuda {

__device__ __forceinline__ double warp_sum(double value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffffu, value, distance);
  }
  return value;
}

// Calls body(task, lane) on all the lanes of one warp for each task.
template <class Body>
__device__ __forceinline__ void for_warps(int tasks, Body body) {
  for (int task = threadIdx.x / kWarp; task < tasks; task += blockDim.x / kWarp) {
    body(task, int(threadIdx.x % kWarp));
  }
}

struct Chunks {
  int64_t batch, size, length, count;
  int sums;
  double* partials;  // (batch, sums, count)

  Chunks(Context& context, int64_t batch, int64_t size, int sums)
      : batch(batch),
        size(size),
        // One block adds up all of an item's partial sums, so there must not be too many.
        length(larger<int64_t>(2048, ceil_div(size, 1024 * kMaxThreads) * kMaxThreads)),
        count(larger<int64_t>(1, ceil_div(size, length))),
        sums(sums),
        partials(carve(context,
                       [&](Arena& arena) { return arena.take<double>(batch * sums * count); })) {}

  Grid grid(Context& context, int64_t bytes = 0) const {
    return plan_grid(context, batch * count, smaller(length, size) / 4, bytes);
  }

  // Calls body(item, chunk, first element, elements) for this block's chunks.
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
    for_block_tasks(batch * count, [&](int64_t task) {
      const int64_t chunk = task % count;
      body(task / count, chunk, chunk * length, smaller(length, size - chunk * length));
    });
  }

  __device__ __forceinline__ double& partial(int64_t item, int sum, int64_t chunk) const {
    return partials[(item * sums + sum) * count + chunk];
  }

  // Adds up an item's first `wanted` sums. It ends with a barrier.
  __device__ __forceinline__ void add_up(int64_t item, int wanted, double* totals) const {
    for_warps(wanted, [&](int sum, int lane) {
      double total = 0;
      for (int64_t chunk = lane; chunk < count; chunk += kWarp) total += partial(item, sum, chunk);
      total = warp_sum(total);
      if (lane == 0) totals[sum] = total;
    });
    __syncthreads();
  }
};

}  // namespace rv::cuda
