// Three launches a step: the sums of each chunk, each item's decision, and the move.
#include "common/fixed_point_passes.h"
#include "cuda/chunks.cuh"

namespace rv::cuda {
namespace {

constexpr int kWarps = kMaxThreads / kWarp;

template <class T>
__device__ __forceinline__ double* state_of(const FixedPointStep<T>& op, int64_t item) {
  return op.state + item * fixed_point_state_size(op.settings.memory);
}

template <class T>
__device__ __forceinline__ Progress progress_of(const FixedPointStep<T>& op, int64_t item) {
  return FixedPointState<T>(op.settings, state_of(op, item)).progress();
}

template <class T>
__global__ void measure(FixedPointStep<T> op, Chunks chunks, Workspace workspace) {
  double* warp_sums = workspace.arena().take<double>(kWarps * kGroupSums);
  chunks.for_each([&](int64_t index, int64_t chunk, int64_t start, int64_t size) {
    const FixedPointItem<T> item(op, index);
    const Progress progress = progress_of(op, index);
    for (int group = 0; group < secant_groups(progress.stored); ++group) {
      const T* secants[kSecantGroup] = {};
      if (progress.has_base) item.find_group(group, progress.stored, secants);
      double sums[kGroupSums] = {};
      for_threads(size, [&](int64_t i) {
        const auto read = [&](const T* vector) { return vector[start + i]; };
        const auto widen = [](T value) { return double(value); };
        if (progress.has_base) return item.template measure<true>(secants, sums, read, widen);
        item.template measure<false>(secants, sums, read, widen);
      });
      RV_UNROLL_SUMS
      for (int i = 0; i < kGroupSums; ++i) {
        const double sum = warp_sum(sums[i]);
        if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp * kGroupSums + i] = sum;
      }
      __syncthreads();
      for_threads(kGroupSums, [&](int i) {
        double sum = 0;
        for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp)
          sum += warp_sums[warp * kGroupSums + i];
        chunks.partial(index, sum_index(group, i), chunk) = sum;
      });
      __syncthreads();
    }
  });
}

// One thread does the small solve, on a copy of the state in the block's own memory.
template <class T>
__global__ void decide(FixedPointStep<T> op, Chunks chunks, Workspace workspace, T* coefficients) {
  const int memory = op.settings.memory, size = fixed_point_state_size(memory);
  double* copy = workspace.arena().take<double>(size + chunks.sums);
  double* sums = copy + size;
  for_block_tasks(op.batch, [&](int64_t item) {
    for_threads(size, [&](int i) { memcpy(copy + i, state_of(op, item) + i, sizeof(double)); });
    chunks.add_up(item, sum_count(progress_of(op, item).stored), sums);
    if (threadIdx.x == 0) {
      FixedPointState<T> state(op.settings, copy);
      state.decide(sums);
      state.coefficients(coefficients + item * 2 * memory);
      state.report(op, item);
    }
    __syncthreads();
    for_threads(size, [&](int i) { memcpy(state_of(op, item) + i, copy + i, sizeof(double)); });
  });
}

template <class T>
__global__ void advance(FixedPointStep<T> op, Chunks chunks, const T* coefficients) {
  chunks.for_each([&](int64_t item, int64_t, int64_t start, int64_t size) {
    const auto each = [&](auto body) {
      for_threads(size, [&](int64_t i) {
        body([&](const T* vector) { return vector[start + i]; },
             [&](T* vector, T value) { vector[start + i] = value; });
      });
    };
    FixedPointItem<T>(op, item).advance(progress_of(op, item),
                                        coefficients + item * 2 * op.settings.memory, each);
  });
}

template <class T>
void fixed_point_step(Context& context, const FixedPointStep<T>& op) {
  const DeviceGuard guard(context);
  const int memory = op.settings.memory;
  const Chunks chunks(context, op.batch, op.size, sum_count(memory));
  T* coefficients =
      carve(context, [&](Arena& arena) { return arena.take<T>(op.batch * 2 * memory); });
  const auto doubles = [](int count) {
    return bytes_of([&](Arena& arena) { arena.take<double>(count); });
  };
  const Grid summing = chunks.grid(context, doubles(kWarps * kGroupSums));
  const Grid items = plan_grid(context, op.batch, chunks.count * chunks.sums,
                               doubles(fixed_point_state_size(memory) + chunks.sums));
  launch(context, summing, measure<T>, op, chunks, summing.workspace);
  launch(context, items, decide<T>, op, chunks, items.workspace, coefficients);
  launch(context, chunks.grid(context), advance<T>, op, chunks, coefficients);
}

}  // namespace

RV_DEFINE_KERNEL(FixedPointStep, fixed_point_step)

}  // namespace rv::cuda
