// The volume and the search are made of the same tiles. Adjoints gather, so they need no atomics.
#include "cuda/correlation_tile.cuh"

namespace rv::cuda {
namespace {

using namespace correlation;

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    band_volume(CorrelationVolume<T> op, Workspace workspace) {
  Arena arena = workspace.arena();
  const Staging<T> staging(arena);
  const int64_t tiles = ceil_div(op.count, kTileLabels);
  for_block_tasks(Stretch::count(op) * tiles, [&](int64_t task) {
    const Stretch stretch(op, task / tiles);
    const int label = int(task % tiles) * kTileLabels, own = label + member() * kOwnLabels;
    T sums[kOwnPixels][kOwnLabels];
    stretch.score(op, staging, label, 0, sums);
#pragma unroll
    for (int p = 0; p < kOwnPixels; ++p) {
      const int64_t place = stretch.own_labels(p);
      for (int l = 0; l < kOwnLabels; ++l) {
        if (place >= 0 && own + l < op.count) op.volume[place + own + l] = sums[p][l];
      }
    }
  });
}

template <class T>
struct Choice {
  T score;
  int rank;

  __device__ __forceinline__ void consider(T other_score, int other_rank) {
    if (other_score < score || (other_score == score && other_rank < rank)) {
      score = other_score, rank = other_rank;
    }
  }
};

// A window's rows keep their least score in `row_scores` from one tile of columns to the next.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    search_window(CorrelationSearch<T> op, Workspace workspace, T* row_scores) {
  constexpr T kInfinity = __builtin_huge_val();
  Arena arena = workspace.arena();
  const Staging<T> staging(arena);
  const int columns = op.columns(), rows = op.rows();
  for_block_tasks(Stretch::count(op), [&](int64_t task) {
    const Stretch stretch(op, task);
    for (int label = 0; label < columns; label += kTileLabels) {
      const int own = label + member() * kOwnLabels;
      Choice<T> by_column[kOwnPixels][kOwnLabels];
      for (int n = 0; n < kOwnPixels * kOwnLabels; ++n) {
        by_column[n / kOwnLabels][n % kOwnLabels] = {kInfinity, 0};
      }
      for (int rank = 0; rank < rows; ++rank) {
        const int dy = shift_of_rank(rank), row = dy + rows / 2;
        T sums[kOwnPixels][kOwnLabels];
        stretch.score(op, staging, label, dy, sums);
#pragma unroll
        for (int p = 0; p < kOwnPixels; ++p) {
          const int64_t place = stretch.own_labels(p);
          const T* bias = op.bias && place >= 0 ? op.bias + place : nullptr;
          const T row_bias = bias ? bias[columns + row] : 0;
          Choice<T> best{kInfinity, columns - 1};
#pragma unroll
          for (int l = 0; l < kOwnLabels; ++l) {
            if (own + l >= columns) continue;
            by_column[p][l].consider(sums[p][l] + row_bias, rank);
            best.consider(sums[p][l] + (bias ? bias[own + l] : 0),
                          rank_of_shift(own + l + op.start));
          }
          for (int distance = kGroup / 2; distance > 0; distance /= 2) {
            const T score = __shfl_xor_sync(0xffffffffu, best.score, distance);
            best.consider(score, __shfl_xor_sync(0xffffffffu, best.rank, distance));
          }
          if (member() > 0 || place < 0) continue;
          const int64_t slot = place + columns + row;
          if (label > 0) best.consider(row_scores[slot], rank_of_shift(op.found[slot] + op.start));
          if (label + kTileLabels < columns) row_scores[slot] = best.score;
          op.found[slot] = shift_of_rank(best.rank) - op.start;
        }
      }
#pragma unroll
      for (int n = 0; n < kOwnPixels * kOwnLabels; ++n) {
        const int p = n / kOwnLabels, l = n % kOwnLabels;
        const int64_t place = stretch.own_labels(p);
        if (place < 0 || own + l >= columns) continue;
        op.found[place + own + l] = shift_of_rank(by_column[p][l].rank) + rows / 2;
      }
    }
  });
}

RV_INLINE int64_t pixel_tasks(const Shifts& op) {
  return ceil_div(op.batch * op.height * op.width, kGroups);
}

// Calls body(pixel, y, x, exists) with a group to a pixel. Groups past the end repeat the last.
template <class Body>
__device__ __forceinline__ void for_pixels(const Shifts& op, Body body) {
  const int64_t last = op.batch * op.height * op.width - 1;
  for_block_tasks(pixel_tasks(op), [&](int64_t task) {
    const int64_t own = task * kGroups + group(), pixel = smaller(own, last);
    body(pixel, pixel / op.width % op.height, pixel % op.width, own <= last);
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads) picked_volume(CorrelationVolume<T> op) {
  for_pixels(op, [&](int64_t pixel, int64_t y, int64_t x, bool exists) {
    for (int l = 0; l < op.count; ++l) {
      const int64_t other = op.picked(pixel, y, x, l);
      T sum = 0;
      for (int c = member(); other >= 0 && c < op.channels; c += kGroup) {
        sum += op.left[pixel * op.channels + c] * op.right[other * op.channels + c];
      }
      sum = warp_sum(sum, kGroup);
      if (exists && member() == l % kGroup) {
        op.volume[pixel * op.count + l] = other < 0 ? op.outside : sum;
      }
    }
  });
}

// Calls add(place in the volume, pixel of the features) for each term of an output pixel.
template <class T, class Add>
__device__ __forceinline__ void for_terms(const CorrelationAdjoint<T>& op, int64_t pixel, int64_t y,
                                          int64_t x, Add add) {
  if (!op.picks) {
    for (int l = 0; l < op.count; ++l) {
      const int dx = (op.start + op.step * l) * (op.to_right ? -1 : 1);
      if (op.has_column(x + dx)) add((op.to_right ? pixel + dx : pixel) * op.count + l, pixel + dx);
    }
  } else if (!op.to_right) {
    for (int l = 0; l < op.count; ++l) {
      const int64_t other = op.picked(pixel, y, x, l);
      if (other >= 0) add(pixel * op.count + l, other);
    }
  } else {
    // Any left pixel of the window may have picked this one, for its column or for its row.
    const int columns = op.columns(), rows = op.rows();
    for (int row = 0; row < rows; ++row) {
      const int dy = row - rows / 2;
      for (int column = 0; op.has_row(y - dy) && column < columns; ++column) {
        if (!op.has_column(x - column - op.start)) continue;
        const int64_t other = pixel - dy * op.width - column - op.start, place = other * op.count;
        if (op.picks[place + column] == row) add(place + column, other);
        if (op.picks[place + columns + row] == column) add(place + columns + row, other);
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads) gather_adjoint(CorrelationAdjoint<T> op) {
  constexpr int kOwnChannels = 4;
  for_pixels(op, [&](int64_t pixel, int64_t y, int64_t x, bool exists) {
    for (int first = member(); exists && first < op.channels; first += kOwnChannels * kGroup) {
      const auto for_channels = [&](auto body) {
#pragma unroll
        for (int k = 0; k < kOwnChannels; ++k) {
          if (first + k * kGroup < op.channels) body(k, first + k * kGroup);
        }
      };
      T sums[kOwnChannels] = {};
      for_terms(op, pixel, y, x, [&](int64_t place, int64_t other) {
        const T coefficient = op.volume[place], *features = op.features + other * op.channels;
        for_channels([&](int k, int c) { sums[k] += coefficient * features[c]; });
      });
      for_channels([&](int k, int c) { op.output[pixel * op.channels + c] = sums[k]; });
    }
  });
}

template <class T>
Grid plan_tiles(Context& context, int64_t tasks) {
  return plan_grid(context, tasks, kMaxThreads, bytes_of([](Arena& arena) { Staging<T>{arena}; }));
}

template <class T>
void volume(Context& context, const CorrelationVolume<T>& op) {
  const DeviceGuard guard(context);
  if (op.picks) {
    return launch(context, plan_grid(context, pixel_tasks(op), kMaxThreads), picked_volume<T>, op);
  }
  const Grid grid = plan_tiles<T>(context, Stretch::count(op) * ceil_div(op.count, kTileLabels));
  launch(context, grid, band_volume<T>, op, grid.workspace);
}

template <class T>
void adjoint(Context& context, const CorrelationAdjoint<T>& op) {
  const DeviceGuard guard(context);
  launch(context, plan_grid(context, pixel_tasks(op), kMaxThreads), gather_adjoint<T>, op);
}

template <class T>
void search(Context& context, const CorrelationSearch<T>& op) {
  const DeviceGuard guard(context);
  const int64_t slots = op.columns() > kTileLabels ? op.batch * op.height * op.width * op.count : 0;
  T* row_scores = carve(context, [&](Arena& arena) { return arena.take<T>(slots); });
  const Grid grid = plan_tiles<T>(context, Stretch::count(op));
  launch(context, grid, search_window<T>, op, grid.workspace, row_scores);
}

}  // namespace

RV_DEFINE_KERNEL(CorrelationVolume, volume)
RV_DEFINE_KERNEL(CorrelationAdjoint, adjoint)
RV_DEFINE_KERNEL(CorrelationSearch, search)

}  // namespace rv::cuda
