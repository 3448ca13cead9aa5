// An item's second pass follows its first at once, while its history is still in cache.
#include "common/fixed_point_passes.h"
#include "cpu/team.h"
#include "cpu/wide.h"

namespace rv::RV_TARGET {
namespace {

constexpr int64_t kChunk = 8192;

template <bool kHasBase, class T>
RV_KERNEL_FUNCTION void measure(const FixedPointItem<T> item, Range part, int stored,
                                double* partials) {
  for (int group = 0; group < secant_groups(stored); ++group) {
    const T* secants[kSecantGroup] = {};
    if (kHasBase) item.find_group(group, stored, secants);
    Vec<double> sums[kGroupSums] = {};
    for_vectors<double>(part.end - part.begin, [&](int64_t i, int n) {
      item.template measure<kHasBase>(
          secants, sums, [&](const T* vector) { return load_narrow(vector + part.begin + i, n); },
          [](auto v) { return widen(v); });
    });
    RV_UNROLL_SUMS
    for (int i = 0; i < kGroupSums; ++i) partials[sum_index(group, i)] = lane_sum<double>(sums[i]);
  }
}

template <class T>
RV_KERNEL_FUNCTION void advance(const FixedPointItem<T> item, Range part, const Progress& progress,
                                const T* coefficients) {
  item.advance(progress, coefficients, [=](auto body) {
    for_vectors<T>(part.end - part.begin, [=](int64_t i, int n) {
      body([=](const T* vector) { return load(vector + part.begin + i, n); },
           [=](T* vector, Vec<T> v) { store(vector + part.begin + i, v, n); });
    });
  });
}

template <class T>
void fixed_point_step(Context& context, const FixedPointStep<T>& op) {
  const int memory = op.settings.memory;
  const int64_t chunks = ceil_div(op.size, kChunk);
  const auto part = [&](int64_t i) {
    return Range{i * kChunk, smaller((i + 1) * kChunk, op.size)};
  };
  const Schedule schedule(context, op.batch, larger<int64_t>(1, chunks),
                          (3 + 3 * memory) * op.size / kLanes<T>);
  schedule.run(context, [&](Team team, Arena& shared, Arena&) {
    double* partials = shared.take<double>(chunks * sum_count(memory));
    double* sums = shared.take<double>(sum_count(memory));
    T* coefficients = shared.take<T>(2 * memory);
    return [&, team, partials, sums, coefficients](int64_t index) {
      const FixedPointItem<T> item(op, index);
      FixedPointState<T> state(op.settings, op.state + index * fixed_point_state_size(memory));
      const Progress& progress = state.progress();
      const int count = sum_count(progress.stored);
      const auto pass = progress.has_base ? measure<true, T> : measure<false, T>;
      team.for_share(
          chunks, [&](int64_t i) { pass(item, part(i), progress.stored, partials + i * count); });
      team.sync();
      if (team.rank == 0) {
        add_partials(partials, chunks, count, sums);
        state.decide(sums);
        state.coefficients(coefficients);
        state.report(op, index);
      }
      team.sync();
      team.for_share(chunks, [&](int64_t i) { advance(item, part(i), progress, coefficients); });
    };
  });
}

}  // namespace

RV_DEFINE_KERNEL(FixedPointStep, fixed_point_step)

}  // namespace rv::RV_TARGET
