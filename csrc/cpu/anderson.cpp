#include "common/secant_fit.h"
#include "cpu/team.h"
#include "cpu/wide.h"

namespace rv::RV_TARGET {
namespace {

constexpr int64_t kChunk = 8192;
// The rows of a tile stay in the first-level cache while every pair of them is multiplied.
constexpr int kTile = 384;

template <class T>
RV_KERNEL_FUNCTION void measure(const MixItem<T> item, Range part, double* tile, double* sums) {
  const int points = item.points;
  for (int i = 0; i < points * points; ++i) sums[i] = 0;
  for (int64_t start = part.begin; start < part.end; start += kTile) {
    const int64_t size = smaller<int64_t>(kTile, part.end - start);
    for_vectors<double>(size, [=](int64_t i, int n) {
      item.rows([=](const T* vector) { return load_narrow(vector + start + i, n); },
                [=](int row, auto v) { store(tile + row * kTile + i, widen(v)); });
    });
    for (int i = 0; i < points; ++i) {
      for (int j = 0; j <= i; ++j) {
        const double *a = tile + mix_row(points, i, j) * kTile,
                     *b = tile + mix_row(points, j, j) * kTile;
        sums[i * points + j] += lane_sum<double>(
            sum_vectors<double>(size, [=](int64_t k, int) { return load(a + k) * load(b + k); }));
      }
    }
  }
}

template <class T>
RV_KERNEL_FUNCTION void mix(const MixItem<T> item, Range part, const T* weights, T* mixed) {
  for_vectors<T>(part.end - part.begin, [=](int64_t i, int n) {
    const auto read = [=](const T* vector) { return load(vector + part.begin + i, n); };
    store(mixed + part.begin + i, item.mix(weights, read), n);
  });
}

template <class T>
void anderson_mix(Context& context, const AndersonMix<T>& op) {
  const int count = op.points * op.points;
  const int64_t chunks = ceil_div(op.size, kChunk);
  const auto part = [&](int64_t i) {
    return Range{i * kChunk, smaller((i + 1) * kChunk, op.size)};
  };
  const Schedule schedule(context, op.batch, chunks, count * op.size / kLanes<T>);
  schedule.run(context, [&](Team team, Arena& shared, Arena& own) {
    double* partials = shared.take<double>(chunks * count);
    double* sums = shared.take<double>(2 * count);
    T* weights = shared.take<T>(op.points);
    double* tile = own.take<double>((op.points + 1) * kTile);
    return [&, team, partials, sums, weights, tile](int64_t index) {
      const MixItem<T> item(op, index);
      team.for_share(chunks,
                     [&](int64_t i) { measure(item, part(i), tile, partials + i * count); });
      team.sync();
      if (team.rank == 0) {
        add_partials(partials, chunks, count, sums);
        mix_weights(op, sums, sums + count, weights);
      }
      team.sync();
      team.for_share(chunks,
                     [&](int64_t i) { mix(item, part(i), weights, op.mixed + index * op.size); });
    };
  });
}

}  // namespace

RV_DEFINE_KERNEL(AndersonMix, anderson_mix)

}  // namespace rv::RV_TARGET
