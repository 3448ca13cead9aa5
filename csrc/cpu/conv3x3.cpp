// The 3×3 convolution: by Winograd's tiles at a stride of 1, and otherwise tap by tap.
#include "cpu/team.h"
#include "cpu/winograd.h"

namespace rv::RV_TARGET {
namespace conv {
namespace {

// Works out kRows pixels of a lattice at a time.
template <class T>
class Gatherer {
 public:
  Gatherer(const Conv3x3<T>& op, const Matrices<T>& taps, Arena& arena)
      : op_(op),
        taps_(taps),
        depth_(int(ceil_div(op.inputs, kLanes<T>)) * kLanes<T>),
        spare_(arena.take<T>(9 * kRows * depth_)) {}

  void filter(const Lattice lattice, int64_t item, int64_t first, int64_t end) const {
    while (first < end) {
      const int row = int(first / lattice.columns), column = int(first % lattice.columns);
      const int y = lattice.top + row * lattice.step, x = lattice.left + column * lattice.step;
      const bool inside = y > 0 && y < op_.height - 1 && x > 0;
      Group group;
      group.repeats = smaller<int64_t>(end - first, lattice.columns - 1 - column) / kRows;
      if (inside && group.repeats > 0 && op_.of_input() == Activation::kNone) {
        plan_run(item, y, x, lattice.step, group);
      } else {
        plan_each(lattice, item, first, end, group);
      }
      multiply(group);
      first += group.repeats * kRows;
    }
  }

 private:
  // Each repeat moves on by so many values of the input and of the output.
  struct Group {
    int pixels, taps, used[9];
    int64_t repeats, source_step, target_step, targets[kRows];
    const T* rows[9][kRows];
  };

  const Conv3x3<T> op_;
  const Matrices<T> taps_;
  const int depth_;
  T* const spare_;

  RV_KERNEL_FUNCTION void multiply(const Group& group) const {
    const Destination<T> to(op_);
    for (int slab = 0; slab < taps_.slabs; ++slab) {
      const int first = slab * kSlab<T>, channels = op_.outputs - first;
      const Vec<T> low = bias_from(op_, first), high = bias_from(op_, first + kLanes<T>);
      for (int64_t repeat = 0; repeat < group.repeats; ++repeat) {
        Sums<T> sums;
        RV_UNROLLED
        for (int row = 0; row < kRows; ++row) sums.of[row][0] = low, sums.of[row][1] = high;
        for (int n = 0; n < group.taps; ++n) {
          const T* rows[kRows];
          RV_UNROLLED
          for (int i = 0; i < kRows; ++i) rows[i] = group.rows[n][i] + repeat * group.source_step;
          if (slab == 0 && n % 2 == 0) fetch(rows[0], 2 * group.source_step, 3 * group.source_step);
          sums.add_product(rows, taps_.row(slab, group.used[n]), op_.inputs, channels);
        }
        const int64_t moved = first + repeat * group.target_step;
        RV_UNROLLED
        for (int i = 0; i < 2 * kRows; ++i) {
          const int lane = i % 2 * kLanes<T>;
          if (i / 2 >= group.pixels || lane >= channels) continue;
          const int64_t offset = group.targets[i / 2] + moved + lane;
          prefetch(to.output + offset + 2 * group.target_step);
          if (to.add) prefetch(to.add + offset + 2 * group.target_step);
          if (channels - lane >= kLanes<T> && !to.at) {
            to.write(offset, sums.of[i / 2][i % 2]);
          } else {
            write_lanes(to, offset, sums.of[i / 2][i % 2], channels - lane);
          }
        }
      }
    }
  }

  // Away from the borders, a tap has one source or none, and neighbours' sources are evenly spaced.
  void plan_run(int64_t item, int y, int x, int step, Group& group) const {
    const int64_t spacing = (op_.adjoint ? 1 : op_.stride) * op_.inputs;
    const int64_t target = op_.target(item, y, x), gap = step * op_.outputs;
    group.pixels = kRows, group.taps = 0;
    group.source_step = kRows * spacing, group.target_step = kRows * gap;
    for (int i = 0; i < kRows; ++i) group.targets[i] = target + i * gap;
    for (int down = 0; down < 3; ++down) {
      const Sources ys = sources_of(op_, y, down, op_.height, op_.in_height);
      for (int across = 0; across < 3 && !ys.empty(); ++across) {
        const Sources xs = sources_of(op_, x, across, op_.width, op_.in_width);
        if (xs.empty()) continue;
        const T* source = op_.source(item, ys.begin, xs.begin);
        for (int i = 0; i < kRows; ++i) group.rows[group.taps][i] = source + i * spacing;
        group.used[group.taps++] = 3 * down + across;
      }
    }
  }

  RV_KERNEL_FUNCTION void plan_each(const Lattice lattice, int64_t item, int64_t first, int64_t end,
                                    Group& group) const {
    group.pixels = int(smaller<int64_t>(kRows, end - first)), group.taps = 0;
    group.repeats = 1, group.source_step = group.target_step = 0;
    int row = int(first / lattice.columns), column = int(first % lattice.columns);
    Sources down[kRows][3], across[kRows][3];
    int used_down = 0, used_across = 0;
    for (int i = 0; i < kRows; ++i) {
      const int y = lattice.top + row * lattice.step, x = lattice.left + column * lattice.step;
      group.targets[i] = op_.target(item, y, x);
      for (int tap = 0; tap < 3; ++tap) {
        down[i][tap] = sources_of(op_, y, tap, op_.height, op_.in_height);
        across[i][tap] = sources_of(op_, x, tap, op_.width, op_.in_width);
        used_down |= !down[i][tap].empty() << tap, used_across |= !across[i][tap].empty() << tap;
      }
      if (i + 1 < group.pixels && ++column == lattice.columns) column = 0, ++row;
    }
    for (int tap = 0; tap < 9; ++tap) {
      if (!((used_down >> tap / 3) & (used_across >> tap % 3) & 1)) continue;
      for (int i = 0; i < kRows; ++i) {
        const Sources ys = down[i][tap / 3], xs = across[i][tap % 3];
        const bool as_stored =
            ys.end == ys.begin + 1 && xs.end == xs.begin + 1 && op_.of_input() == Activation::kNone;
        group.rows[group.taps][i] = as_stored
                                        ? op_.source(item, ys.begin, xs.begin)
                                        : summed(item, ys, xs, spare_ + (tap * kRows + i) * depth_);
      }
      group.used[group.taps++] = tap;
    }
  }

  RV_KERNEL_FUNCTION const T* summed(int64_t item, Sources ys, Sources xs, T* target) const {
    for (int c = 0; c < depth_; c += kLanes<T>) {
      Vec<T> sum{};
      for (int y = ys.begin; y < ys.end; ++y) {
        for (int x = xs.begin; x < xs.end; ++x) {
          sum += load_channels(op_.source(item, y, x) + c, op_.inputs - c);
        }
      }
      store(target + c, sum);
    }
    activate(op_.of_input(), target, depth_, target);
    return target;
  }
};

template <class T>
struct Worker {
  const Conv3x3<T>& op;
  Team team;
  Matrices<T> taps, points;
  Winograd<T> winograd;
  Gatherer<T> gatherer;

  Worker(const Conv3x3<T>& op, Team team, Arena& shared, Arena& own)
      : op(op),
        team(team),
        taps(op, 9, shared),
        points(op, op.stride == 1 ? kPoints : 0, shared),
        winograd(op, points, own),
        gatherer(op, taps, own) {}

  void operator()(int64_t) const {
    team.for_share(taps.slabs * op.inputs, [&](int64_t task) {
      arrange_filters(int(task / op.inputs), int(task % op.inputs));
    });
    team.sync();
    if (op.stride == 1) {
      team.for_share(Winograd<T>::blocks(op), [&](int64_t block) { winograd.filter(block); });
      team.sync();
    }
    // Interleaved lattices take turns, while the input that they share is in the cache.
    constexpr int64_t kTurn = 16 * kRows;
    const int64_t turns = ceil_div(most_gathered(op), kTurn);
    team.for_share(op.items * turns, [&](int64_t task) {
      const int64_t start = task % turns * kTurn;
      for (int index = 0; index < kLattices; ++index) {
        const Lattice lattice = lattice_of(op, index);
        gatherer.filter(lattice, task / turns, start, smaller(start + kTurn, lattice.pixels()));
      }
    });
  }

  void arrange_filters(int slab, int from) const {
    const Conv3x3<T> local = op;
    const int first = slab * kSlab<T>, count = smaller(kSlab<T>, op.outputs - first);
    for (int tap = 0; tap < 9; ++tap) {
      T* row = taps.row(slab, tap, from);
      store(row, Vec<T>{}), store(row + kLanes<T>, Vec<T>{});
      for (int lane = 0; lane < count; ++lane) row[lane] = local.tap(from, first + lane, tap);
    }
    if (op.stride == 1) transform_filters(taps, op.adjoint, slab, from, points);
  }
};

template <class T>
void convolve(Context& context, const Conv3x3<T>& op) {
  // The batch is one item, since all of it shares the filters.
  const int64_t pixels = op.items * op.height * op.width;
  const Schedule schedule(context, 1, ceil_div(pixels, kRows), pixels * op.inputs);
  schedule.run(context, [&](Team team, Arena& shared, Arena& own) {
    return Worker<T>(op, team, shared, own);
  });
}

}  // namespace
}  // namespace conv

RV_DEFINE_KERNEL(Conv3x3, conv::convolve)

}  // namespace rv::RV_TARGET
