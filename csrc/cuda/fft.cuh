// A tile of lines in a block's memory, for the transforms of common/fft.h.
#pragma once

#include "common/fft.h"
#include "cuda/launch.cuh"

namespace rv::cuda {

// Neighbouring threads take the same butterfly of neighbouring lines, which lie side by side: no
// bank conflicts, and one twiddle for all of them.
template <class T>
struct Tile {
  using Scalar = T;
  using Value = T;
  // Small butterflies, since a block needs many to keep its threads busy.
  static constexpr RadixLimits kLimits{8, 7};

  struct Line {
    Complex<T>* first;
    int pitch;
    __device__ __forceinline__ Complex<T>& operator[](int position) const {
      return first[position * pitch];
    }
  };

  Complex<T>* data;
  int count, pitch;

  __device__ __forceinline__ Line line(int index) const { return {data + index, pitch}; }
  __device__ __forceinline__ Tile first(int64_t lines) const {
    return {data, int(smaller<int64_t>(lines, count)), pitch};
  }

  // body(line index, position), with neighbouring threads on neighbouring lines.
  template <class Body>
  __device__ __forceinline__ void across(int size, Body body) const {
    int shift = 0;
    while ((1 << shift) < count) ++shift;
    for_threads(size << shift, [&](int i) {
      const int index = i & ((1 << shift) - 1);
      if (index < count) body(index, i >> shift);
    });
    __syncthreads();
  }

  // The same, with neighbouring threads at neighbouring positions.
  template <class Body>
  __device__ __forceinline__ void along(int size, Body body) const {
    for_threads(size * count, [&](int i) { body(i / size, i % size); });
    __syncthreads();
  }

  template <class Body>
  __device__ __forceinline__ void each(int outer, int inner, Body body) const {
    across(outer * inner, [&](int index, int i) { body(line(index), i / inner, i % inner); });
  }

  template <class Body>
  __device__ __forceinline__ void spread(int size, Body body) const {
    for_threads(size, body);
    __syncthreads();
  }

  static __device__ __forceinline__ T first_lane(T value) { return value; }
};

// What a kernel needs to lay out its tile.
template <class T>
struct TilePlan {
  FftPlan fft;
  int lines;

  // As many of the `wanted` lines as leave room for several blocks on a multiprocessor.
  TilePlan(int size, int64_t wanted) : fft(plan_fft(size, Tile<T>::kLimits)), lines(16) {
    constexpr int64_t kTileBytes = 44 * 1024;
    while (lines > 1 && (lines | 1) * fft.length * int64_t{sizeof(Complex<T>)} > kTileBytes) {
      lines /= 2;
    }
    lines = int(smaller<int64_t>(lines, wanted));
  }

  int64_t parallelism() const { return int64_t{lines} * fft.length / 4; }
};

template <class T>
struct TileFft {
  Fft<Tile<T>> fft;
  Tile<T> tile;

  // An odd pitch also keeps accesses along a line free of bank conflicts.
  RV_INLINE TileFft(const TilePlan<T>& plan, Arena& arena)
      : fft(plan.fft, arena),
        tile{arena.take<Complex<T>>(int64_t{plan.lines | 1} * plan.fft.length), plan.lines,
             plan.lines | 1} {}

  // Each block fills its own tables, so there is nothing to cache or to copy from the host.
  __device__ __forceinline__ void prepare() const { fft.fill_tables(tile.first(1)); }
};

// A grid whose blocks each build one `Memory` from the plan.
template <class Memory, class T>
Grid plan_tiles(Context& context, int64_t tasks, const TilePlan<T>& plan) {
  const int64_t bytes = bytes_of([&](Arena& arena) { return Memory(plan, arena); });
  return plan_grid(context, tasks, plan.parallelism(), bytes);
}

}  // namespace rv::cuda
