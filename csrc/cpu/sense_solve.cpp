#include "cpu/cg.h"
#include "cpu/sense_operator.h"

namespace rv::RV_TARGET {
namespace {

// The vectors of a solve, as strips.
template <class T>
struct PackedVectors {
  Pack<T>*rhs, *value, *residual, *direction, *product;

  PackedVectors(Arena& arena, int64_t packs)
      : rhs(arena.take<Pack<T>>(packs)),
        value(arena.take<Pack<T>>(packs)),
        residual(arena.take<Pack<T>>(packs)),
        direction(arena.take<Pack<T>>(packs)),
        product(arena.take<Pack<T>>(packs)) {}

  static T* reals(Pack<T>* packs) { return reinterpret_cast<T*>(packs); }
  CgSpan<T> span(int64_t packs) const {
    return {packs * 2 * kLanes<T>, reals(rhs), reals(value), reals(residual), reals(direction)};
  }
};

// Under a line mask, a thread runs the whole solve for one strip in its own cache, a system to a
// lane, and no thread waits for another.
template <class T>
class LineSolver {
  static constexpr int N = kLanes<T>;

 public:
  LineSolver(const SenseSolve<T>& op, const ImagePlans& plans, Team team, Arena& shared, Arena& own)
      : op_(op),
        e_(op.encoding),
        team_(team),
        longest_(larger(e_.height, e_.width)),
        normal_(e_, plans, own),
        v_(own, longest_),
        maps_(own.take<Pack<T>>(e_.coils * longest_)),
        totals_(shared.take<LineTotals>(ceil_div(longest_, N))) {}

  void solve(int64_t item, Layout layout) {
    const Strips<T> strips = normal_.select(item, layout);
    double background = 0;
    for (int sample = 0; sample < kBackgroundSamples; ++sample) {
      background +=
          background_share(op_.rhs + item * e_.pixels(), e_.pixels(), strips.size(), sample);
    }
    team_.for_share(strips.count(),
                    [&](int64_t s) { totals_[s] = solve_strip(strips, item, s, background); });
    if (!op_.iterations) return;
    team_.sync();
    LineTotals totals{};
    for (int s = 0; s < strips.count(); ++s) totals.add(totals_[s]);
    if (team_.rank == 0) totals.report(op_, item);
    team_.sync();
  }

 private:
  const SenseSolve<T>& op_;
  const Encoding<T>& e_;
  Team team_;
  int64_t longest_;
  LineNormal<T> normal_;
  PackedVectors<T> v_;
  Pack<T>* maps_;
  LineTotals* totals_;
  CgState<T> states_[N];

  bool any(bool (CgState<T>::*test)() const) const {
    bool found = false;
    for (const CgState<T>& state : states_) found |= (state.*test)();
    return found;
  }

  // Sets the next direction from decide(lane).
  template <class Decide>
  void turn(const CgSpan<T>& span, Decide decide) {
    Turn<Vec<T>> all{};
    for (int lane = 0; lane < N; ++lane) {
      const Turn<T> one = decide(lane);
      all.to_residual[lane] = one.to_residual;
      all.to_direction[lane] = one.to_direction;
      all.to_value[lane] = one.to_value;
    }
    span.turn(all, any(&CgState<T>::measuring));
  }

  void begin(const CgSpan<T>& span, T lam, double background) {
    const T* start = op_.start ? span.value : nullptr;
    const Vec<T> rhs_peak = span.peak(span.rhs), start_peak = span.peak(start);
    T scale[N];
    for (int lane = 0; lane < N; ++lane)
      scale[lane] = cg_scale<T>(rhs_peak[lane], start_peak[lane]);
    const Vec<T> norm = span.begin(load(scale), start);
    turn(span, [&](int lane) {
      return states_[lane].begin(op_.settings, scale[lane], lam, norm[lane], background, start);
    });
  }

  void step(const CgSpan<T>& span, T lam) {
    const T* product = v_.reals(v_.product);
    const Vec<T> curvature = span.curvature(product, splat(lam));
    Descent<Vec<T>> all{};
    for (int lane = 0; lane < N; ++lane) {
      const Descent<T> one = states_[lane].descend(curvature[lane]);
      all.step[lane] = one.step, all.keep[lane] = one.keep;
      all.source[lane] = one.source, all.pull[lane] = one.pull;
    }
    const Vec<T> norm = span.descend(product, splat(lam), all, any(&CgState<T>::measuring));
    turn(span, [&](int lane) { return states_[lane].turn(op_.settings, norm[lane]); });
  }

  LineTotals solve_strip(const Strips<T>& strips, int64_t item, int64_t s, double background) {
    const int64_t offset = item * e_.pixels(), size = strips.size();
    const auto map_of = [&](int64_t coil) { return MapStrip<T>{maps_ + coil * size, nullptr}; };
    for (int64_t coil = 0; coil < e_.coils; ++coil)
      strips.read(e_.map(item, coil), s, maps_ + coil * size);
    strips.read(op_.rhs + offset, s, v_.rhs);
    if (op_.start) strips.read(op_.start + offset, s, v_.value);

    const CgSpan<T> span = v_.span(size);
    begin(span, op_.lam[item], background);
    while (any(&CgState<T>::active)) {
      normal_.apply(v_.direction, map_of, v_.product);
      step(span, op_.lam[item]);
    }

    Vec<T> unscale{};
    LineTotals totals{};
    for (int lane = 0; lane < strips.lanes(s); ++lane) {
      unscale[lane] = states_[lane].unscale();
      totals.add(LineTotals::of(states_[lane]));
    }
    span.finish(unscale);
    strips.write(op_.value + offset, s, v_.value);
    return totals;
  }
};

// Under any other mask, the maps and the vectors stay in strips for the whole solve.
template <class T>
class PlaneSolver {
 public:
  PlaneSolver(const SenseSolve<T>& op, const ImagePlans& plans, Team team, Arena& shared,
              Arena& own)
      : op_(op),
        e_(op.encoding),
        team_(team),
        plane_(e_, plans, true, team, shared, own),
        packs_(plane_.image_packs()),
        v_(shared, packs_),
        maps_(shared.take<Pack<T>>(e_.coils * packs_)),
        // A chunk is a strip, so each member of the team keeps to the same part of every vector.
        solver_(op.settings, v_.span(packs_).size, v_.span(e_.width).size, team, shared) {}

  void solve(int64_t item) {
    const int64_t offset = item * e_.pixels();
    plane_.select(item);
    if (loaded_maps_ != e_.map(item, 0)) {
      loaded_maps_ = e_.map(item, 0);
      for (int64_t c = 0; c < e_.coils; ++c) plane_.read(e_.map(item, c), maps_ + c * packs_);
    }
    plane_.read(op_.rhs + offset, v_.rhs);
    if (op_.start) plane_.read(op_.start + offset, v_.value);

    const CgSpan<T> span = v_.span(packs_);
    const auto map_of = [&](int64_t coil, int64_t s) {
      const Pack<T>* strip = maps_ + coil * packs_ + s * e_.width;
      return MapStrip<T>{strip, strip + e_.width};
    };
    CgState<T> state = solver_.begin(span, op_.start ? span.value : nullptr, op_.lam[item]);
    while (state.active()) {
      plane_.normal(v_.direction, map_of, v_.product);
      solver_.step(span, v_.reals(v_.product), state);
    }
    solver_.finish(span, state);
    plane_.write(op_.value + offset, v_.value);
    if (team_.rank != 0 || !op_.iterations) return;
    op_.iterations[item] = state.iterations();
    op_.relative_residual[item] = state.relative_residual();
  }

 private:
  const SenseSolve<T>& op_;
  const Encoding<T>& e_;
  Team team_;
  PlaneOperator<T> plane_;
  int64_t packs_;
  PackedVectors<T> v_;
  Pack<T>* maps_;
  TeamCg<T> solver_;
  const Complex<T>* loaded_maps_ = nullptr;
};

template <class T>
void sense_solve(Context& context, const SenseSolve<T>& op) {
  const Encoding<T>& e = op.encoding;
  const ImagePlans plans(e);
  const LayoutsInUse in_use(e);
  const int64_t passes = in_use.plane ? 1 : e.coils * smaller<int64_t>(op.settings.max_iter, 10);
  schedule_images(context, e, passes).run(context, [&](Team team, Arena& shared, Arena& own) {
    Arena none;
    return [&e, lines = LineSolver<T>(op, plans, team, shared, in_use.lines ? own : none),
            plane = PlaneSolver<T>(op, plans, team, in_use.plane ? shared : none, own)](
               int64_t item) mutable {
      const Layout layout = find_layout(e, item);
      layout == Layout::kPlane ? plane.solve(item) : lines.solve(item, layout);
    };
  });
}

}  // namespace

RV_DEFINE_KERNEL(SenseSolve, sense_solve)

}  // namespace rv::RV_TARGET
