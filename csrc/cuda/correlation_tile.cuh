// A tile of a correlation volume: both rows of features pass through shared memory, and each thread
// keeps 4 pixels by 5 labels in registers.
#pragma once

#include "cuda/launch.cuh"
#include "ops/correlation.h"

namespace rv::cuda::correlation {

// Neighbouring threads that work on the same pixels.
constexpr int kGroup = 8;
constexpr int kGroups = kMaxThreads / kGroup;
// Five labels a thread avoid bank conflicts, and suit windows of 2ⁿ + 1.
constexpr int kOwnPixels = 4, kOwnLabels = 5;
constexpr int kTilePixels = kGroups * kOwnPixels, kTileLabels = kGroup * kOwnLabels;
constexpr int kTileChannels = 16;
constexpr int kLeftStride = kTilePixels + 2, kRightStride = kTilePixels + kTileLabels + 2;

__device__ __forceinline__ int member() { return threadIdx.x % kGroup; }
__device__ __forceinline__ int group() { return threadIdx.x / kGroup; }

template <class T>
struct Staging {
  T *left, *right;

  RV_INLINE explicit Staging(Arena& arena)
      : left(arena.take<T>(kTileChannels * kLeftStride)),
        right(arena.take<T>(kTileChannels * kRightStride)) {}
};

// Part of a row, mirrored if labels look leftwards, so that label l of place i meets place i + l.
struct Stretch {
  const Shifts& op;
  int64_t row, first_place;

  __device__ __forceinline__ Stretch(const Shifts& op, int64_t task)
      : op(op), row(task / in_a_row(op)), first_place(task % in_a_row(op) * kTilePixels) {}

  RV_INLINE static int64_t in_a_row(const Shifts& op) { return ceil_div(op.width, kTilePixels); }
  RV_INLINE static int64_t count(const Shifts& op) { return op.batch * op.height * in_a_row(op); }

  __device__ __forceinline__ int64_t column(int offset) const {
    return op.step > 0 ? first_place + offset : op.width - 1 - first_place - offset;
  }

  // Where the labels of this thread's p-th pixel start in a volume, or -1.
  __device__ __forceinline__ int64_t own_labels(int p) const {
    const int64_t x = column(group() * kOwnPixels + p);
    return op.has_column(x) ? (row * op.width + x) * op.count : -1;
  }

  template <class T>
  __device__ __forceinline__ void stage(const T* features, int channel, int offset, int shift,
                                        int places, T* target, int stride) const {
    for_threads(places * kTileChannels, [&](int n) {
      const int place = n / kTileChannels, c = n % kTileChannels;
      const int64_t x = column(offset + place) + shift;
      const bool exists = op.has_column(x) && channel + c < op.channels;
      target[c * stride + place] = exists ? features[x * op.channels + channel + c] : 0;
    });
  }

  // This thread's part of the tile of labels from `label`, against the row `dy` below.
  template <class Op, class T>
  __device__ __forceinline__ void score(const Op& pair, const Staging<T>& staging, int label,
                                        int dy, T (&sums)[kOwnPixels][kOwnLabels]) const {
    const bool has_row = op.has_row(row % op.height + dy);
    const int pixel = group() * kOwnPixels, met = pixel + member() * kOwnLabels;
    const int64_t row_size = op.width * op.channels;
    for (int n = 0; n < kOwnPixels * kOwnLabels; ++n) sums[n / kOwnLabels][n % kOwnLabels] = 0;
    for (int channel = 0; has_row && channel < op.channels; channel += kTileChannels) {
      __syncthreads();
      stage(pair.left + row * row_size, channel, 0, 0, kTilePixels, staging.left, kLeftStride);
      stage(pair.right + (row + dy) * row_size, channel, label, op.start, kTilePixels + kTileLabels,
            staging.right, kRightStride);
      __syncthreads();
      for (int c = 0; c < kTileChannels; ++c) {
        const T* left = staging.left + c * kLeftStride + pixel;
        const T* right = staging.right + c * kRightStride + met;
#pragma unroll
        for (int n = 0; n < kOwnPixels * kOwnLabels; ++n) {
          const int p = n / kOwnLabels, l = n % kOwnLabels;
          sums[p][l] += left[p] * right[p + l];
        }
      }
    }
#pragma unroll
    for (int n = 0; n < kOwnPixels * kOwnLabels; ++n) {
      const int p = n / kOwnLabels, l = n % kOwnLabels;
      const bool inside = has_row && op.has_column(column(label + met + p + l) + op.start);
      if (!inside) sums[p][l] = pair.outside;
    }
  }
};

}  // namespace rv::cuda::correlation
