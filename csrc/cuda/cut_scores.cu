#include "common/cut_scores.h"
#include "cuda/launch.cuh"

namespace rv::cuda {
namespace {

__device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }

// Sums term(i) over a warp, in stretches, so that rounding does not grow with the size.
template <class T, class Term>
__device__ __forceinline__ T warp_sum_over(int64_t size, Term term) {
  constexpr int64_t kStretch = 4096;
  T total = 0;
  for (int64_t start = 0; start < size; start += kStretch) {
    const int count = int(smaller(kStretch, size - start));
    T sum = 0;
#pragma unroll 8
    for (int i = lane(); i < count; i += kWarp) sum += term(start + i);
    total += sum;
  }
  return warp_sum(total);
}

template <class T>
__device__ __forceinline__ Normalizer<T> normalizer_of(const T* features, int64_t depth) {
  return find_normalizer<T>([&](T prescale) {
    return warp_sum_over<T>(depth, [&](int64_t i) {
      const T value = features[i] * prescale;
      return value * value;
    });
  });
}

// One task for each kUnit threads of the grid.
template <int kUnit, class Body>
__device__ __forceinline__ void for_grid_tasks(int64_t tasks, Body body) {
  const int64_t per_block = blockDim.x / kUnit;
  for (int64_t task = blockIdx.x * per_block + threadIdx.x / kUnit; task < tasks;
       task += gridDim.x * per_block) {
    body(task);
  }
}

Grid plan_threads(Context& context, int64_t threads) {
  return plan_grid(context, ceil_div(threads, kMaxThreads), threads);
}

constexpr int kMostRows = 16, kFewestRows = 4;

// A block sums a tile of pairs by rows and by columns; a second launch adds the tiles up.
struct Tiling {
  int rows, columns;  // of one tile
  int64_t down, across;
  double* partials;  // (batch, down, across, rows + columns, width)

  RV_INLINE int64_t per_item() const { return down * across; }

  RV_INLINE double* sums_of(int64_t tile, int64_t width) const {
    return partials + tile * (rows + columns) * width;
  }

  // A tile below the diagonal is neither written nor read.
  template <class T>
  RV_INLINE bool has_edges(const PairBlock<T>& block, int64_t y, int64_t x) const {
    return y * rows < block.frame_of(smaller((x + 1) * columns, block.columns) - 1);
  }
};

template <class T>
struct Edge {
  Normalizer<T> normalize;
  T change;
  bool exists, is_step;
};

template <class T>
struct TileMemory {
  double* row_sums;
  Edge<T>* edges;  // of the current column

  RV_INLINE TileMemory(Arena& arena, int rows, int64_t width)
      : row_sums(arena.take<double>(rows * width)), edges(arena.take<Edge<T>>(rows)) {}
};

// Adds the measured edges, whose features start at `features`, to the row sums and to each other.
template <class T>
__device__ __forceinline__ void add_column(const TileMemory<T>& memory, int rows,
                                           const PairBlock<T>& block, const T* features,
                                           double* column_sums) {
  const auto add = [&](int64_t i, auto value_of) {
    double sum = 0;
#pragma unroll
    for (int r = 0; r < kMostRows; ++r) {
      if (r >= rows || !memory.edges[r].exists) continue;
      const double value = value_of(memory.edges[r], r);
      memory.row_sums[r * block.width() + i] += value;
      sum += value;
    }
    column_sums[i] = sum;
  };
  for_threads(int{kTallies}, [&](int tally) {
    add(tally, [&](const Edge<T>& edge, int) {
      return tally_of_edge(tally, edge.change, edge.normalize.inverse != 0, edge.is_step);
    });
  });
  for_threads(block.depth, [&](int64_t i) {
    // All the loads start before the first store, which might alias them.
    T values[kMostRows];
#pragma unroll
    for (int r = 0; r < kMostRows; ++r) {
      const bool exists = r < rows && memory.edges[r].exists;
      values[r] = exists ? features[r * block.columns * block.depth + i] : 0;
    }
    add(kTallies + i, [&](const Edge<T>& edge, int r) { return edge.normalize(values[r]); });
  });
}

// Column by column: a warp measures each edge, then a thread adds up each feature while the
// edges are still in cache. So the features come from memory once.
template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    sum_tiles(CutSums<T> op, Tiling tiling, Workspace workspace) {
  const PairBlock<T>& block = op.block;
  const int64_t width = block.width(), depth = block.depth;
  Arena arena = workspace.arena();
  const TileMemory<T> memory(arena, tiling.rows, width);
  for_block_tasks(block.batch * tiling.per_item(), [&](int64_t tile) {
    const int64_t item = tile / tiling.per_item();
    const int64_t y = tile / tiling.across % tiling.down, x = tile % tiling.across;
    if (!tiling.has_edges(block, y, x)) return;
    const int64_t top = y * tiling.rows, left = x * tiling.columns;
    const int rows = int(smaller<int64_t>(tiling.rows, block.rows - top));
    const int columns = int(smaller<int64_t>(tiling.columns, block.columns - left));
    double* partials = tiling.sums_of(tile, width);
    for_threads(rows * width, [&](int64_t i) { memory.row_sums[i] = 0; });
    for (int c = 0; c < columns; ++c) {
      const int64_t column = left + c;
      for (int r = threadIdx.x / kWarp; r < rows; r += blockDim.x / kWarp) {
        const int64_t pair = block.pair(item, top + r, column);
        Edge<T> edge{};
        if (block.is_edge(item, top + r, column)) {
          edge = {normalizer_of(block.features + pair * depth, depth), op.change[pair], true,
                  block.is_step(item, top + r, column)};
        }
        if (lane() == 0) memory.edges[r] = edge;
      }
      __syncthreads();
      add_column(memory, rows, block, block.features + block.pair(item, top, column) * depth,
                 partials + (tiling.rows + c) * width);
      __syncthreads();
    }
    for_threads(rows * width, [&](int64_t i) { partials[i] = memory.row_sums[i]; });
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads) add_tiles(CutSums<T> op, Tiling tiling) {
  const PairBlock<T>& block = op.block;
  const int64_t width = block.width();
  for_block_tasks(block.batch * block.frames, [&](int64_t task) {
    const int64_t item = task / block.frames, frame = task % block.frames;
    const int64_t column = frame - block.frame_of(0);
    const int64_t own_y = frame / tiling.rows, own_x = column / tiling.columns;
    const int64_t as_row = frame % tiling.rows, as_column = tiling.rows + column % tiling.columns;
    for_threads(width, [&](int64_t i) {
      const auto partial = [&](int64_t y, int64_t x, int64_t line) {
        const int64_t tile = item * tiling.per_item() + y * tiling.across + x;
        return tiling.has_edges(block, y, x) ? tiling.sums_of(tile, width)[line * width + i] : 0;
      };
      double sum = 0;
      if (frame < block.rows) {
        for (int64_t x = 0; x < tiling.across; ++x) sum += partial(own_y, x, as_row);
      }
      if (column >= 0 && is_net(i)) {
        for (int64_t y = 0; y < tiling.down; ++y) sum -= partial(y, own_x, as_column);
      }
      op.sums[task * width + i] = sum;
    });
  });
}

template <class T>
int64_t tile_bytes(int rows, int64_t width) {
  return bytes_of([&](Arena& arena) { return TileMemory<T>(arena, rows, width); });
}

// Larger tiles write fewer partial sums, but must leave room and work for several blocks on each
// multiprocessor.
template <class T>
Tiling plan_tiles(const Context& context, const PairBlock<T>& block) {
  const int64_t room =
      smaller(72 * 1024,
              device_attribute(context, cudaDevAttrMaxSharedMemoryPerBlockOptin) - kReductionBytes);
  const int64_t enough = 4 * device_attribute(context, cudaDevAttrMultiProcessorCount);
  for (int rows = kMostRows;; rows /= 2) {
    const int columns = 2 * rows;
    const Tiling tiling{rows, columns, ceil_div(block.rows, rows), ceil_div(block.columns, columns),
                        nullptr};
    const bool fits = tile_bytes<T>(rows, block.width()) <= room;
    if (rows == kFewestRows || (fits && block.batch * tiling.per_item() >= enough)) return tiling;
  }
}

template <class T>
void cut_sums(Context& context, const CutSums<T>& op) {
  const DeviceGuard guard(context);
  const int64_t width = op.block.width();
  Tiling tiling = plan_tiles(context, op.block);
  if (const int64_t tiles = op.block.batch * tiling.per_item(); tiles > 0) {
    tiling.partials = carve(context, [&](Arena& arena) {
      return arena.take<double>(tiles * (tiling.rows + tiling.columns) * width);
    });
    const Grid grid = plan_grid(context, tiles, width, tile_bytes<T>(tiling.rows, width));
    launch(context, grid, sum_tiles<T>, op, tiling, grid.workspace);
  }
  launch(context, plan_grid(context, op.block.batch * op.block.frames, width), add_tiles<T>, op,
         tiling);
}

// A warp for each pair.
template <class T>
__global__ void __launch_bounds__(kMaxThreads) write_pair_gradients(CutSumsBackward<T> op) {
  const PairBlock<T>& block = op.block;
  const int64_t depth = block.depth;
  for_grid_tasks<kWarp>(block.batch * block.rows * block.columns, [&](int64_t pair) {
    const int64_t line = pair / block.columns, column = pair % block.columns;
    const int64_t item = line / block.rows, row = line % block.rows;
    const T* __restrict__ features = block.features + pair * depth;
    T* __restrict__ gradient = op.features_gradient + pair * depth;
    const double* earlier = op.sums_gradient + (item * block.frames + row) * block.width();
    const double* later = earlier + (block.frame_of(column) - row) * block.width();
    const bool is_edge = block.is_edge(item, row, column);
    if (lane() == 0) {
      op.change_gradient[pair] =
          is_edge ? T(change_gradient(earlier, later, block.is_step(item, row, column))) : 0;
    }
    const Normalizer<T> normalize = is_edge ? normalizer_of(features, depth) : Normalizer<T>{1, 0};
    if (normalize.inverse == 0) {
      for (int64_t i = lane(); i < depth; i += kWarp) gradient[i] = 0;
      return;
    }
    const T along = warp_sum_over<T>(depth, [&](int64_t i) {
      gradient[i] = T(earlier[kTallies + i] - later[kTallies + i]);
      return gradient[i] * normalize(features[i]);
    });
    for (int64_t i = lane(); i < depth; i += kWarp) {
      gradient[i] = normalize(gradient[i] - along * normalize(features[i]));
    }
  });
}

template <class T>
void cut_sums_backward(Context& context, const CutSumsBackward<T>& op) {
  const DeviceGuard guard(context);
  const int64_t pairs = op.block.batch * op.block.rows * op.block.columns;
  launch(context, plan_threads(context, pairs * kWarp), write_pair_gradients<T>, op);
}

// A warp follows 32 features along a stream. `squares` is (batch, groups, frames).
__global__ void __launch_bounds__(kMaxThreads)
    square_running_sums(FrameSums sums, int64_t groups, double* squares) {
  for_grid_tasks<kWarp>(sums.batch * groups, [&](int64_t task) {
    const int64_t item = task / groups, i = kTallies + task % groups * kWarp + lane();
    double crossing = 0;
    for (int64_t k = 0; k < sums.frames; ++k) {
      if (i < sums.width) crossing += sums.of(item, k)[i];
      const double square = warp_sum(crossing * crossing);
      if (lane() == 0) squares[task * sums.frames + k] = square;
    }
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    score_streams(CutTables<T> op, int64_t groups, double* squares) {
  const int64_t frames = op.sums.frames;
  for_block_tasks(op.sums.batch, [&](int64_t item) {
    double* totals = squares + item * groups * frames;
    for_threads(frames, [&](int64_t k) {
      for (int64_t group = 1; group < groups; ++group) totals[k] += totals[group * frames + k];
    });
    __syncthreads();
    if (threadIdx.x == 0) write_tables(op, item, [&](int64_t k) { return totals[k]; });
  });
}

template <class T>
void cut_tables(Context& context, const CutTables<T>& op) {
  const DeviceGuard guard(context);
  const FrameSums& sums = op.sums;
  const int64_t groups = larger<int64_t>(1, ceil_div(sums.width - kTallies, kWarp));
  double* squares = carve(
      context, [&](Arena& arena) { return arena.take<double>(sums.batch * groups * sums.frames); });
  launch(context, plan_grid(context, sums.batch * groups, kWarp), square_running_sums, sums, groups,
         squares);
  launch(context, plan_grid(context, sums.batch, sums.frames), score_streams<T>, op, groups,
         squares);
}

// A thread follows one feature along a stream and back; one more takes the tallies.
template <class T>
__global__ void __launch_bounds__(kMaxThreads) write_sum_gradients(CutTablesBackward<T> op) {
  const FrameSums& sums = op.sums;
  for_grid_tasks<1>(sums.batch * sums.width, [&](int64_t task) {
    const int64_t item = task / sums.width, i = task % sums.width, cuts = sums.frames - 1;
    if (i == 0) write_tally_gradients(op, item);
    if (i < kTallies) return;
    double* gradient = op.sums_gradient + sums.offset(item, 0) + i;
    double edges = 0, crossing = 0, from_here_on = 0;
    for (int64_t k = 0; k < cuts; ++k) {
      edges += sums.of(item, k)[kNetEdges];
      crossing += sums.of(item, k)[i];
      gradient[k * sums.width] = consistency_weight(op, item, k, edges) * crossing;
    }
    gradient[cuts * sums.width] = 0;
    for (int64_t k = cuts - 1; k >= 0; --k) {
      from_here_on += gradient[k * sums.width];
      gradient[k * sums.width] = from_here_on;
    }
  });
}

template <class T>
void cut_tables_backward(Context& context, const CutTablesBackward<T>& op) {
  const DeviceGuard guard(context);
  launch(context, plan_threads(context, op.sums.batch * op.sums.width), write_sum_gradients<T>, op);
}

}  // namespace

RV_DEFINE_KERNEL(CutSums, cut_sums)
RV_DEFINE_KERNEL(CutSumsBackward, cut_sums_backward)
RV_DEFINE_KERNEL(CutTables, cut_tables)
RV_DEFINE_KERNEL(CutTablesBackward, cut_tables_backward)

}  // namespace rv::cuda
