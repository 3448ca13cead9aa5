// A field of experts by tiles of four strips. A tile's transposed filtering reaches into its
// neighbours and the border, so it goes to memory of its own, and a second launch adds those up.
#include "cuda/experts_tile.cuh"

namespace rv::cuda {
namespace {

using namespace experts_tile;

// Each block has sums of its own for all the parameters, so fewer are started then.
constexpr int kLearningBlocksPerProcessor = 4;

template <class T>
__global__ void pack(Experts<T> op, Plan<T> plan) {
  for_block_tasks(plan.groups * Taps<T>::kCount, [&](int64_t k) {
    Taps<T>* taps = plan.filters + k / Taps<T>::kCount * plan.taps;
    for_threads(plan.taps, [&](int tap) {
      const int64_t source = k * plan.taps + tap % op.size * op.size + tap / op.size;
      taps[tap].of[k % Taps<T>::kCount] = k < op.count ? op.filters[source] : 0;
    });
    if (op.potential == Potential::kSpline && k < op.count && threadIdx.x == 0) {
      fill_spline_table(op.weights + k * op.knots, op.knots,
                        plan.tables + k * kSplineRows * op.knots, op.knots);
    }
  });
}

template <Mode kMode, class T>
__global__ void __launch_bounds__(kThreads)
    process_tiles(Experts<T> op, Plan<T> plan, Workspace workspace) {
  Arena arena = workspace.arena();
  const Tile<T> tile(op, plan, arena);
  const int area = plan.rows * plan.pitch,
            sums = kMode == kLearning ? op.count * plan.sums_each : 0;
  double* totals = plan.sums + int64_t(blockIdx.x) * sums;
  for_threads(sums, [&](int i) { totals[i] = 0; });
  for_block_tasks(op.batch * op.channels * plan.down * plan.across, [&](int64_t task) {
    const int64_t left = task % plan.across * kWarp,
                  top = task / plan.across % plan.down * kTileRows;
    const int64_t plane = task / plan.across / plan.down * op.height * op.width;
    for_threads(area, [&](int i) {
      const int64_t row = smaller(top + i / plan.pitch, op.height + op.size - 2);
      const int64_t column = smaller(left + i % plan.pitch, op.width + op.size - 2);
      const int64_t source = plane + mirrored(row, op.height, op.size) * op.width +
                             mirrored(column, op.width, op.size);
      tile.x[i] = op.x[source];
      if (kMode >= kHessian) tile.v[i] = op.v[source];
    });
    if (kMode != kEnergy)
      for_threads(kStrips * tile.strip_size, [&](int i) { tile.strips[i] = 0; });
    __syncthreads();
    const int64_t below = op.height - top - threadIdx.x / kWarp * kStripRows;
    const int rows = left + threadIdx.x % kWarp < op.width ? int(below) : 0;
    double energy = 0;
    for (int first = 0; first < op.count; first += Taps<T>::kCount) {
      energy += apply_group<kMode>(op, plan, tile, first, rows,
                                   totals + int64_t(sums ? first : 0) * plan.sums_each);
    }
    if constexpr (kMode == kEnergy) {
      energy = block_sum(energy);
      if (threadIdx.x == 0) plan.energies[task] = energy;
    } else {
      __syncthreads();
      for_threads(area, [&](int i) {
        T sum = 0;
        for_tiles_over(
            i / plan.pitch, kStripRows, kStrips, op.size, [&](int64_t strip, int64_t row) {
              sum += tile.strips[strip * tile.strip_size + row * plan.pitch + i % plan.pitch];
            });
        plan.shares[task * area + i] = sum;
      });
      __syncthreads();
    }
  });
}

template <class T>
__global__ void gather(Experts<T> op, Plan<T> plan) {
  for_block_tasks(op.batch * op.channels * op.height, [&](int64_t line) {
    const int64_t first = line / op.height * plan.down, y = line % op.height;
    for_threads(op.width, [&](int64_t x) {
      T sum = 0;
      for_copies(y, op.height, op.size, [&](int64_t padded_y) {
        for_tiles_over(padded_y, kTileRows, plan.down, op.size, [&](int64_t down, int64_t row) {
          for_copies(x, op.width, op.size, [&](int64_t padded_x) {
            for_tiles_over(padded_x, kWarp, plan.across, op.size, [&](int64_t across, int64_t i) {
              const int64_t tile = (first + down) * plan.across + across;
              sum += plan.shares[(tile * plan.rows + row) * plan.pitch + i];
            });
          });
        });
      });
      op.image[line * op.width + x] = sum;
    });
  });
}

template <class T>
__global__ void sum_energies(Experts<T> op, Plan<T> plan) {
  const int64_t each = op.channels * plan.down * plan.across;
  for_block_tasks(op.batch, [&](int64_t item) {
    double sum = 0;
    for_threads(each, [&](int64_t i) { sum += plan.energies[item * each + i]; });
    sum = block_sum(sum);
    if (threadIdx.x == 0) op.energy[item] = T(sum);
  });
}

template <class T>
__global__ void sum_gradients(Experts<T> op, Plan<T> plan, int blocks, Workspace workspace) {
  double* totals = workspace.arena().take<double>(plan.sums_each);
  for_block_tasks(op.count, [&](int64_t k) {
    for_threads(plan.sums_each, [&](int i) {
      double sum = 0;
      for (int64_t b = 0; b < blocks; ++b)
        sum += plan.sums[(b * op.count + k) * plan.sums_each + i];
      totals[i] = sum;
    });
    __syncthreads();
    for_threads(plan.taps, [&](int tap) {
      op.filters_gradient[k * plan.taps + tap % op.size * op.size + tap / op.size] = T(totals[tap]);
    });
    for_threads(op.knots, [&](int knot) {
      const auto moment = [&](int cell, int n) { return totals[plan.taps + 3 * cell + n]; };
      op.weights_gradient[k * op.knots + knot] =
          T(op.knots > 1 ? knot_gradient(knot, op.knots, moment) : moment(0, 0));
    });
    __syncthreads();
  });
}

template <class T>
void experts(Context& context, const Experts<T>& op) {
  const DeviceGuard guard(context);
  const bool learns = op.filters_gradient, spline = op.potential == Potential::kSpline;
  Plan<T> plan{};
  plan.across = ceil_div(op.width, kWarp), plan.down = ceil_div(op.height, kTileRows);
  plan.pitch = kWarp + op.size - 1, plan.rows = kTileRows + op.size - 1;
  plan.taps = op.size * op.size, plan.groups = int(ceil_div(op.count, Taps<T>::kCount));
  plan.sums_each = plan.taps + (spline ? 3 * op.knots : 1);
  const int64_t planes = op.batch * op.channels, tiles = planes * plan.down * plan.across;
  const int64_t bytes = bytes_of([&](Arena& arena) { Tile<T>(op, plan, arena); });
  Grid grid = plan_grid(context, tiles, kThreads, bytes);
  if (learns) {
    const int processors = device_attribute(context, cudaDevAttrMultiProcessorCount);
    grid.blocks = smaller(grid.blocks, kLearningBlocksPerProcessor * processors);
  }
  carve(context, [&](Arena& arena) {
    plan.filters = arena.take<Taps<T>>(plan.groups * plan.taps);
    plan.tables = arena.take<T>(spline ? op.count * kSplineRows * op.knots : 0);
    plan.shares = arena.take<T>(op.image ? tiles * plan.rows * plan.pitch : 0);
    plan.energies = arena.take<double>(op.energy ? tiles : 0);
    plan.sums = arena.take<double>(learns ? int64_t(grid.blocks) * op.count * plan.sums_each : 0);
  });
  if (tiles > 0) {
    launch(context, plan_grid(context, plan.groups * Taps<T>::kCount, plan.taps), pack<T>, op,
           plan);
    const auto kernel = op.energy ? process_tiles<kEnergy, T>
                        : learns  ? process_tiles<kLearning, T>
                        : op.v    ? process_tiles<kHessian, T>
                                  : process_tiles<kGradient, T>;
    launch(context, grid, kernel, op, plan, grid.workspace);
    if (op.energy) {
      launch(context, plan_grid(context, op.batch, tiles / op.batch), sum_energies<T>, op, plan);
    } else {
      launch(context, plan_grid(context, planes * op.height, op.width), gather<T>, op, plan);
    }
  }
  if (!learns) return;
  const Grid last = plan_grid(context, op.count, plan.sums_each,
                              bytes_of([&](Arena& arena) { arena.take<double>(plan.sums_each); }));
  launch(context, last, sum_gradients<T>, op, plan, grid.blocks, last.workspace);
}

}  // namespace

RV_DEFINE_KERNEL(Experts, experts)

}  // namespace rv::cuda
