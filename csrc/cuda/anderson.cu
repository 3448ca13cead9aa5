// Three launches: the sums of each chunk, each item's weights, and the mix.
#include "common/secant_fit.h"
#include "cuda/chunks.cuh"

namespace rv::cuda {
namespace {

constexpr int kTile = 512;

template <class T>
struct Tile {
  T* rows;
  double* sums;

  RV_INLINE Tile(Arena& arena, int points)
      : rows(arena.take<T>((points + 1) * kTile)), sums(arena.take<double>(points * points)) {}
};

// The history is read once, into a tile. A warp then multiplies each pair of its rows.
template <class T>
__global__ void measure(AndersonMix<T> op, Chunks chunks, Workspace workspace) {
  const int points = op.points;
  Arena arena = workspace.arena();
  const Tile<T> tile(arena, points);
  chunks.for_each([&](int64_t index, int64_t chunk, int64_t start, int64_t size) {
    const MixItem<T> item(op, index);
    for_threads(chunks.sums, [&](int i) { tile.sums[i] = 0; });
    for (int64_t done = 0; done < size; done += kTile) {
      const int length = int(smaller<int64_t>(kTile, size - done));
      for_threads(length, [&](int i) {
        item.rows([&](const T* vector) { return vector[start + done + i]; },
                  [&](int row, T value) { tile.rows[row * kTile + i] = value; });
      });
      __syncthreads();
      for_warps(chunks.sums, [&](int pair, int lane) {
        const int i = pair / points, j = pair % points;
        if (j > i) return;
        const T *a = tile.rows + mix_row(points, i, j) * kTile,
                *b = tile.rows + mix_row(points, j, j) * kTile;
        double sum = 0;
        for (int k = lane; k < length; k += kWarp) sum += double(a[k]) * b[k];
        sum = warp_sum(sum);
        if (lane == 0) tile.sums[pair] += sum;
      });
      __syncthreads();
    }
    for_threads(chunks.sums, [&](int i) { chunks.partial(index, i, chunk) = tile.sums[i]; });
  });
}

template <class T>
__global__ void weigh(AndersonMix<T> op, Chunks chunks, Workspace workspace, T* weights) {
  double* sums = workspace.arena().take<double>(2 * chunks.sums);
  for_block_tasks(op.batch, [&](int64_t item) {
    chunks.add_up(item, chunks.sums, sums);
    if (threadIdx.x == 0) mix_weights(op, sums, sums + chunks.sums, weights + item * op.points);
    __syncthreads();
  });
}

template <class T>
__global__ void mix(AndersonMix<T> op, Chunks chunks, const T* weights) {
  chunks.for_each([&](int64_t index, int64_t, int64_t start, int64_t size) {
    const MixItem<T> item(op, index);
    for_threads(size, [&](int64_t i) {
      op.mixed[index * op.size + start + i] =
          item.mix(weights + index * op.points, [&](const T* vector) { return vector[start + i]; });
    });
  });
}

template <class T>
void anderson_mix(Context& context, const AndersonMix<T>& op) {
  const DeviceGuard guard(context);
  const Chunks chunks(context, op.batch, op.size, op.points * op.points);
  T* weights = carve(context, [&](Arena& arena) { return arena.take<T>(op.batch * op.points); });
  const Grid tiles =
      chunks.grid(context, bytes_of([&](Arena& arena) { Tile<T>(arena, op.points); }));
  const Grid items =
      plan_grid(context, op.batch, chunks.count * chunks.sums,
                bytes_of([&](Arena& arena) { arena.take<double>(2 * chunks.sums); }));
  launch(context, tiles, measure<T>, op, chunks, tiles.workspace);
  launch(context, items, weigh<T>, op, chunks, items.workspace, weights);
  launch(context, chunks.grid(context), mix<T>, op, chunks, weights);
}

}  // namespace

RV_DEFINE_KERNEL(AndersonMix, anderson_mix)

}  // namespace rv::cuda
