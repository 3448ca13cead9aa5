#include "common/tv.h"

#include "cpu/simd.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

// Iterations that pass over the rows together, each one row behind the last.
constexpr int kDepth = 8;
// A thread's band must hold the triangles at both of its ends.
constexpr int kLeastBand = 4 * kDepth;

// A stored row has these planes for each channel, then the softness. At least one vector of zeros
// follows each plane, and a row of zeros comes first, so the borders need no branches.
enum Plane { kInput, kValue, kDown, kAcross, kNormalDown, kNormalAcross };

template <class T, bool kLinear, bool kGrey>
struct Site {
  using Value = Vec<T>;
  static constexpr int kPlanes = kLinear ? 6 : 4;

  T* at;
  const T* has_right;  // 1 before the last column, then 0
  int64_t count, stride, above, below;

  RV_INLINE int64_t channels() const { return kGrey ? 1 : count; }
  RV_INLINE T* plane(int64_t c, int which) const { return at + (c * kPlanes + which) * stride; }
  RV_INLINE Value input(int64_t c) const { return load(plane(c, kInput)); }
  RV_INLINE Value value(int64_t c) const { return load(plane(c, kValue)); }
  RV_INLINE Value softness() const { return load(plane(channels(), 0)); }
  RV_INLINE TvPair<Value> dual(int64_t c) const {
    return {load(plane(c, kDown)), load(plane(c, kAcross))};
  }
  RV_INLINE TvPair<Value> normal(int64_t c) const {
    return {load(plane(c, kNormalDown)), load(plane(c, kNormalAcross))};
  }
  RV_INLINE TvPair<Value> gradient(int64_t c) const {
    const T* u = plane(c, kValue);
    return {load(u + below) - load(u), (load(u + 1) - load(u)) * load(has_right)};
  }
  RV_INLINE Value divergence(int64_t c) const {
    const T *down = plane(c, kDown), *across = plane(c, kAcross);
    return (load(down) - load(down + above)) + (load(across) - load(across - 1));
  }
  RV_INLINE void set_value(int64_t c, Value v) const { store(plane(c, kValue), v); }
  RV_INLINE void set_dual(int64_t c, TvPair<Value> q) const {
    store(plane(c, kDown), q.down);
    store(plane(c, kAcross), q.across);
  }
  static RV_INLINE Value root(Value v) {
    Value roots;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      roots[lane] = sizeof(T) == 4 ? __builtin_sqrtf(v[lane]) : __builtin_sqrt(v[lane]);
    }
    return roots;
  }
};

template <class T, bool kLinear, bool kGrey>
class Solver {
  using Row = Site<T, kLinear, kGrey>;

 public:
  Solver(const TvSolve<T>& op, Team team, Arena& shared, Arena& own)
      : op_(op),
        team_(team),
        band_(team.share(op.height)),
        stride_((ceil_div(op.width, kLanes<T>) + 1) * kLanes<T>),
        row_size_((op.channels * Row::kPlanes + kLinear) * stride_),
        rows_(shared.take<T>((op.height + 1) * row_size_)),
        peaks_(shared.take<T>(op.height)),
        sums_(shared.take<TvTerms<double>>(op.height)),
        columns_(own.take<T>(stride_ + 1)),
        floors_(own.take<T>(op.channels)) {}

  void operator()(int64_t item) {
    read(item);
    int64_t done = 0;
    T residual;
    do {
      for (const int64_t check = tv_next_check(op_, done); done < check;) {
        const int depth = int(smaller<int64_t>(kDepth, check - done));
        iterate(done, depth);
        done += depth;
      }
      residual = measure();
    } while (tv_continues(op_, done, residual));
    write(item, residual);
    if (team_.rank == 0) op_.iterations[item] = done, op_.residual[item] = residual;
  }

 private:
  const TvSolve<T>& op_;
  Team team_;
  Range band_;
  int64_t stride_, row_size_;
  T *rows_, *peaks_;
  TvTerms<double>* sums_;
  T* columns_;  // 1 for each column of the image, then 0
  T* floors_;
  TvUnits<T> units_{};

  RV_INLINE Row row(int64_t i) const {
    return {rows_ + (i + 1) * row_size_,       columns_ + 1, op_.channels, stride_, -row_size_,
            i + 1 < op_.height ? row_size_ : 0};
  }

  template <class Body>
  RV_KERNEL_INLINE void for_sites(int64_t i, Body body) const {
    Row site = row(i);
    for (const T* end = site.at + op_.width; site.at < end;) {
      body(site);
      site.at += kLanes<T>, site.has_right += kLanes<T>;
    }
  }

  // Where a row starts in an image, or in one direction of a field.
  int64_t start_of(int64_t image, int64_t c, int64_t i) const {
    return ((image * op_.channels + c) * op_.height + i) * op_.width;
  }

  RV_KERNEL_FUNCTION void copy(T* target, const T* source, T offset, T factor) const {
    for_vectors<T>(op_.width, [&](int64_t j, int count) {
      store(target + j, (load(source + j, count) - offset) * factor, count);
    });
  }

  void read(int64_t item) {
    for (int64_t j = 0; j <= stride_; ++j) columns_[j] = j < op_.width;
    team_.for_share(op_.height, [&](int64_t i) {
      Vec<T> peak{};
      for (int64_t c = 0; c < op_.channels; ++c) {
        const T* source = op_.image + start_of(item, c, i);
        const T offset = op_.image[start_of(item, c, 0)];
        for_vectors<T>(op_.width, [&](int64_t j, int count) {
          const Vec<T> v = (load(source + j, count) - offset) * load(columns_ + j);
          peak = larger(peak, larger(v, -v));
        });
      }
      peaks_[i] = lane_max<T>(peak);
    });
    team_.sync();
    T peak = 0;
    for (int64_t i = 0; i < op_.height; ++i) peak = larger(peak, peaks_[i]);
    units_ = TvUnits<T>::of(op_, item, peak);
    for (int64_t c = 0; c < op_.channels; ++c) {
      floors_[c] = units_.floor(op_, op_.image[start_of(item, c, 0)]);
    }
    if (team_.rank == 0) std::memset(rows_, 0, row_size_ * sizeof(T));
    team_.for_share(op_.height, [&](int64_t i) { read_row(item, i); });
    team_.sync();
    team_.for_share(op_.height, [&](int64_t i) { descend(i, 1); });
    team_.sync();
  }

  void read_row(int64_t item, int64_t i) const {
    const Row site = row(i);
    std::memset(site.at, 0, row_size_ * sizeof(T));
    for (int64_t c = 0; c < op_.channels; ++c) {
      copy(site.plane(c, kInput), op_.image + start_of(item, c, i), op_.image[start_of(item, c, 0)],
           units_.scale);
      for (int axis = 0; axis < 2; ++axis) {
        const int64_t from = start_of(2 * item + axis, c, i);
        if (kLinear) copy(site.plane(c, kNormalDown + axis), op_.normal + from, 0, 1);
        if (op_.start && (axis == 1 || site.below)) {
          copy(site.plane(c, kDown + axis), op_.start + from, 0, units_.start_scale);
        }
      }
      site.plane(c, kAcross)[op_.width - 1] = 0;
    }
    if (kLinear) {
      copy(site.plane(op_.channels, 0), op_.softness + (item * op_.height + i) * op_.width, 0, 1);
    }
  }

  RV_KERNEL_FUNCTION void ascend(int64_t i, T ascent) const {
    const T radius = units_.radius;
    for_sites(i, [&](const Row& site) { tv_ascend<kLinear>(site, ascent, radius); });
  }

  RV_KERNEL_FUNCTION void descend(int64_t i, T descent) const {
    for (int64_t c = 0; c < row(i).channels(); ++c) {
      const T floor = floors_[c];
      for_sites(i, [&](const Row& site) { tv_descend(site, c, descent, floor); });
    }
  }

  // Each thread advances its band alone, by a row less at either end for every iteration. That
  // leaves a triangle at each seam, which the thread below it fills in. Every row sees the same
  // numbers as in a plain sweep, whatever the number of threads.
  void iterate(int64_t first, int depth) const {
    TvStep<T> steps[kDepth];
    for (int t = 0; t < depth; ++t) steps[t] = tv_step(op_, first + t);
    const bool seam_above = band_.begin > 0, seam_below = band_.end < op_.height;
    for (int64_t front = band_.begin; front < band_.end + depth; ++front) {
      for (int t = 0; t < depth; ++t) {
        const int64_t i = front - t, top = band_.begin + seam_above * t;
        if (i < top || i >= band_.end - seam_below * (t + 1)) continue;
        ascend(i, steps[t].ascent);
        if (i >= top + seam_above) descend(i, steps[t].descent);
      }
    }
    team_.sync();
    for (int t = 0; seam_above && t < depth; ++t) {
      for (int64_t i = band_.begin - t - 1; i <= band_.begin + t; ++i) {
        if (i < band_.begin + t) ascend(i, steps[t].ascent);
        descend(i, steps[t].descent);
      }
    }
    team_.sync();
  }

  RV_KERNEL_FUNCTION T measure() const {
    team_.for_share(op_.height, [&](int64_t i) {
      Vec<T> error{}, size{};
      for_sites(i, [&](const Row& site) {
        const auto terms =
            tv_terms<kLinear>(site, units_.radius, [&](int64_t c) { return floors_[c]; });
        const Vec<T> inside = load(site.has_right - 1);
        error += inside * terms.error, size += inside * terms.size;
      });
      sums_[i] = {lane_sum<T>(error), lane_sum<T>(size)};
    });
    team_.sync();
    double error = 0, size = 0;
    for (int64_t i = 0; i < op_.height; ++i) error += sums_[i].error, size += sums_[i].size;
    return tv_residual(op_, error, size);
  }

  void write(int64_t item, T residual) const {
    team_.for_share(op_.height, [&](int64_t i) {
      const Row site = row(i);
      for (int64_t c = 0; c < op_.channels; ++c) {
        const int64_t start = start_of(item, c, i);
        for_vectors<T>(op_.width, [&](int64_t j, int count) {
          const Vec<T> change = load(site.plane(c, kValue) + j) - load(site.plane(c, kInput) + j);
          const Vec<T> input = load(op_.image + start + j, count);
          store(op_.value + start + j, tv_result(op_, units_, residual, input, change), count);
        });
        for (int axis = 0; op_.dual && axis < 2; ++axis) {
          copy(op_.dual + start_of(2 * item + axis, c, i), site.plane(c, kDown + axis), 0,
               1 / units_.radius);
        }
      }
    });
  }
};

template <class T, bool kLinear, bool kGrey>
void solve(Context& context, const TvSolve<T>& op) {
  constexpr int kOperations = 8 * kDepth;
  const int64_t vectors = op.channels * op.height * ceil_div(op.width, kLanes<T>);
  const Schedule schedule(context, op.batch, larger<int64_t>(1, op.height / kLeastBand),
                          kOperations * vectors);
  schedule.run(context, [&](Team team, Arena& shared, Arena& own) {
    return Solver<T, kLinear, kGrey>(op, team, shared, own);
  });
}

template <class T>
void tv_solve(Context& context, const TvSolve<T>& op) {
  if (op.normal) return solve<T, true, false>(context, op);
  op.channels == 1 ? solve<T, false, true>(context, op) : solve<T, false, false>(context, op);
}

}  // namespace

RV_DEFINE_KERNEL(TvSolve, tv_solve)

}  // namespace rv::RV_TARGET
