// A group of experts on one block's tile of four strips: potentials, and sums over the tile.
#pragma once

#include "cuda/experts_strip.cuh"

namespace rv::cuda::experts_tile {

constexpr int kStrips = 4, kThreads = kStrips * kWarp, kTileRows = kStrips * kStripRows;

enum Mode { kEnergy, kGradient, kHessian, kLearning };

template <class T>
struct alignas(16) Moments {
  T cell, of[3];
};

template <class T>
struct Plan {
  int64_t across, down;  // tiles
  int pitch, rows;       // of a padded tile
  int taps, groups;
  int sums_each;     // of a filter: its taps, and then its weight or the moments of its cells
  Taps<T>* filters;  // (groups, taps), with zeros in the padding
  T* tables;         // of the splines
  T* shares;         // (tiles, rows, pitch)
  double* energies;  // (tiles,)
  double* sums;      // (blocks, count, sums_each)
};

template <class T>
struct Tile {
  T *x, *v, *strips;
  T* sums;  // each warp's
  Moments<T>* moments;
  int strip_size, sums_size;

  RV_INLINE Tile(const Experts<T>& op, const Plan<T>& plan, Arena& arena) {
    const bool learns = op.filters_gradient, spline = op.potential == Potential::kSpline;
    strip_size = (kStripRows + op.size - 1) * plan.pitch;
    sums_size = learns ? larger((plan.taps + 1) * Taps<T>::kCount, 3 * op.knots) : 0;
    x = arena.take<T>(plan.rows * plan.pitch);
    v = arena.take<T>(op.v ? plan.rows * plan.pitch : 0);
    strips = arena.take<T>(op.image ? kStrips * strip_size : 0);
    sums = arena.take<T>(kStrips * sums_size);
    moments = arena.take<Moments<T>>(learns && spline ? kThreads * kStripRows : 0);
  }

  // Calls add(i, the sum of entry i over the warps).
  template <class Add>
  __device__ __forceinline__ void collect(int count, Add add) const {
    __syncthreads();
    for_threads(count, [&](int i) {
      T sum = 0;
      for (int warp = 0; warp < kStrips; ++warp) sum += sums[warp * sums_size + i];
      add(i, sum);
    });
    __syncthreads();
  }
};

// Without atomics: each lane takes a cell, and reads through all the responses of its warp.
template <class T>
RV_KERNEL_FUNCTION void add_moments(const Tile<T> tile, int knots, Window<T> responses,
                                    Window<T> along, double* totals) {
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  Moments<T>* moments = tile.moments + warp * kWarp * kStripRows;
#pragma unroll
  for (int row = 0; row < kStripRows; ++row) {
    const Place<T> at = place_on_spline<T, ScalarMath<T>>(responses.at[row], knots);
    const T value = along.at[row];
    moments[row * kWarp + lane] = {at.cell, {value, value * at.f, value * at.f * at.f}};
  }
  __syncwarp();
#pragma unroll 1
  for (int cell = lane; cell < knots; cell += kWarp) {
    T sums[3] = {};
#pragma unroll 4
    for (int i = 0; i < kWarp * kStripRows; ++i) {
      const Moments<T> entry = moments[i];
      for (int n = 0; n < 3; ++n) sums[n] += entry.cell == T(cell) ? entry.of[n] : 0;
    }
    for (int n = 0; n < 3; ++n) tile.sums[warp * tile.sums_size + 3 * cell + n] = sums[n];
  }
  tile.collect(3 * knots, [&](int i, T sum) { totals[i] += sum; });
}

// Applies the filters from `first` on to this lane's `rows` pixels, and returns their energy.
template <Mode kMode, class T>
__device__ __forceinline__ T apply_group(const Experts<T>& op, const Plan<T>& plan,
                                         const Tile<T>& tile, int first, int rows, double* totals) {
  constexpr int kCount = Taps<T>::kCount;
  using Math = ScalarMath<T>;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int corner = warp * kStripRows * plan.pitch + lane, count = op.count - first;
  const Taps<T>* taps = plan.filters + first / kCount * plan.taps;
  const bool spline = op.potential == Potential::kSpline;
  Maps<T> maps, others;
  filter(taps, op.size, tile.x + corner, plan.pitch, maps);
  if constexpr (kMode >= kHessian) {
    filter(taps, op.size, tile.v + corner, plan.pitch, others);
    for_maps<T>([&](int k, int row) { others[k][row] *= T(row < rows); });
  }
  if constexpr (kMode == kLearning) {
    Window<T> responses, along;
    for_maps<T>([&](int k, int row) {
      responses.at[row] = maps[k][row], along.at[row] = others[k][row];
      if (row < kStripRows - 1 || !spline || k >= count) return;
      add_moments(tile, op.knots, responses, along, totals + k * plan.sums_each + plan.taps);
    });
  }
  T energy = 0;
  Taps<T> by_weight{};
  const auto activate = [&](auto potential) {
    for_maps<T>([&](int k, int row) {
      const int expert = first + smaller(k, count - 1);
      const T weight = k < count && row < rows ? (spline ? T(1) : op.weights[expert]) : T(0);
      const Derivatives<T> unit = potential(expert, maps[k][row]);
      if constexpr (kMode == kEnergy) energy += weight * unit.rho;
      if constexpr (kMode == kGradient) maps[k][row] = weight * unit.phi;
      if constexpr (kMode >= kHessian) maps[k][row] = weight * unit.slope * others[k][row];
      if constexpr (kMode == kLearning) {
        by_weight.of[k] += unit.phi * others[k][row];
        others[k][row] = weight * unit.phi;
      }
    });
  };
  if (spline) {
    activate([&](int expert, T t) {
      const Place<T> at = place_on_spline<T, Math>(t, op.knots);
      const T* table = plan.tables + expert * kSplineRows * op.knots + int(at.cell);
      return spline_potential<T>(at, op.knots, [&](int row) { return table[row * op.knots]; });
    });
  } else if (op.potential == Potential::kStudent) {
    activate([](int, T t) { return unit_potential<Potential::kStudent, T, Math>(t); });
  } else {
    activate([](int, T t) { return unit_potential<Potential::kSmoothL1, T, Math>(t); });
  }
  if constexpr (kMode != kEnergy) {
    add_transposed(taps, op.size, maps, tile.strips + warp * tile.strip_size + lane, plan.pitch);
  }
  if constexpr (kMode == kLearning) {
    T* sums = tile.sums + warp * tile.sums_size;
    correlate(op.size, maps, tile.x + corner, others, tile.v + corner, plan.pitch, sums);
    store_warp_sums(by_weight, sums + plan.taps * kCount);
    tile.collect((plan.taps + !spline) * kCount, [&](int i, T sum) {
      if (i % kCount < count) totals[i % kCount * plan.sums_each + i / kCount] += sum;
    });
  }
  return energy;
}

}  // namespace rv::cuda::experts_tile
