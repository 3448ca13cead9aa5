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

  RV_KERNEL_FUNCTION void filter(const Lattice& lattice, int64_t item, int64_t first) const {
    const Conv3x3<T> op = op_;
    const int count = int(smaller<int64_t>(kRows, lattice.pixels() - first));
    int row = int(first / lattice.columns), column = int(first % lattice.columns);
    Sources down[kRows][3], across[kRows][3];
    int64_t targets[kRows];
    int used_down = 0, used_across = 0;
    for (int i = 0; i < kRows; ++i) {
      const int y = lattice.top + row * lattice.step, x = lattice.left + column * lattice.step;
      targets[i] = op.target(item, y, x);
      RV_UNROLLED
      for (int tap = 0; tap < 3; ++tap) {
        const bool same_row = i > 0 && column > 0;
        down[i][tap] = same_row ? down[i - 1][tap] : sources_of(op, y, tap, op.height, op.in_height);
        across[i][tap] = sources_of(op, x, tap, op.width, op.in_width);
        used_down |= !down[i][tap].empty() << tap, used_across |= !across[i][tap].empty() << tap;
      }
      if (i + 1 < count && ++column == lattice.columns) column = 0, ++row;
    }

    const T* rows[9][kRows];
    int used[9], taps = 0;
    for (int tap = 0; tap < 9; ++tap) {
      if (!(used_down >> tap / 3 & used_across >> tap % 3 & 1)) continue;
      for (int i = 0; i < kRows; ++i) {
        const Sources ys = down[i][tap / 3], xs = across[i][tap % 3];
        const bool as_stored = ys.end == ys.begin + 1 && xs.end == xs.begin + 1 && !op.activate;
        rows[taps][i] = as_stored ? op.source(item, ys.begin, xs.begin)
                                  : summed(item, ys, xs, spare_ + (tap * kRows + i) * depth_);
      }
      used[taps++] = tap;
    }
    for (int slab = 0; slab < taps_.slabs; ++slab) {
      Sums<T> sums{};
      for (int n = 0; n < taps; ++n) sums.add_product(rows[n], taps_.row(slab, used[n]), op.inputs);
      RV_UNROLLED
      for (int i = 0; i < 2 * kRows; ++i) {
        if (i / 2 >= count) break;
        finish(op, targets[i / 2], slab * kSlab<T> + i % 2 * kLanes<T>, sums.of[i / 2][i % 2]);
      }
    }
  }

 private:
  const Conv3x3<T> op_;
  const Matrices<T> taps_;
  const int depth_;
  T* const spare_;

  RV_KERNEL_FUNCTION const T* summed(int64_t item, Sources ys, Sources xs, T* target) const {
    for (int c = 0; c < depth_; c += kLanes<T>) {
      Vec<T> sum{};
      for (int y = ys.begin; y < ys.end; ++y) {
        for (int x = xs.begin; x < xs.end; ++x) {
          sum += load_channels(op_.source(item, y, x) + c, op_.inputs - c);
        }
      }
      store(target + c, op_.activate ? potential<T>(sum) : sum);
    }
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
    for (int index = 0; index < kLattices; ++index) {
      const Lattice lattice = lattice_of(op, index);
      const int64_t groups = ceil_div(lattice.pixels(), kRows);
      team.for_share(op.items * groups, [&](int64_t task) {
        gatherer.filter(lattice, task / groups, task % groups * kRows);
      });
    }
  }

  void arrange_filters(int slab, int from) const {
    for (int lane = 0; lane < kSlab<T>; ++lane) {
      const int to = slab * kSlab<T> + lane;
      for (int tap = 0; tap < 9; ++tap) {
        taps.row(slab, tap, from)[lane] = to < op.outputs ? op.tap(from, to, tap) : 0;
      }
    }
    if (op.stride == 1) transform_filters(taps, op.adjoint, slab, from, points);
  }
};

template <class T>
void convolve(Context& context, const Conv3x3<T>& op) {
  // The batch is one item, since all of it shares the filters.
  const int64_t pixels = op.items * op.height * op.width;
  const Schedule schedule(context, 1, ceil_div(pixels, kRows), pixels * op.inputs);
  schedule.run(context,
               [&](Team team, Arena& shared, Arena& own) { return Worker<T>(op, team, shared, own); });
}

}  // namespace
}  // namespace conv

RV_DEFINE_KERNEL(Conv3x3, conv::convolve)

}  // namespace rv::RV_TARGET
