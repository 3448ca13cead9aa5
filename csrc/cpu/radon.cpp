// Both directions gather without a gather instruction: the lanes of a vector read points that lie
// within one vector's length of each other, so one load and one permutation fetch them.
#include "common/radon_view.h"
#include "cpu/simd.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

// Positions in [0, kLanes) after some address, split into whole and fractional parts.
template <class T>
class Taps {
 public:
  Vec<T> fraction;

  RV_INLINE explicit Taps(Vec<T> position) {
    const Whole whole = __builtin_convertvector(position, Whole);
    fraction = position - __builtin_convertvector(whole, Vec<T>);
    index_ = __builtin_convertvector(whole, Index);
  }

  RV_INLINE Vec<T> read(const T* window) const {
#if defined(__clang__) || (defined(__SSE2__) && !defined(__AVX2__))
    Vec<T> values{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = window[index_[lane]];
    return values;
#else
    return __builtin_shuffle(load(window), index_);
#endif
  }

 private:
  typedef int Whole __attribute__((vector_size(kLanes<T> * sizeof(int))));
  using Index = decltype(fraction < fraction);
  Index index_;
};

// So far below 1 that adding it to kLanes - 1 does not round up.
template <class T>
RV_INLINE T safe_fraction(double fraction) {
  return smaller(T(fraction), T(1 - kLanes<T> * (sizeof(T) == 4 ? 0x1p-24 : 0x1p-53)));
}

template <class T>
RV_INLINE Vec<T> lane_numbers() {
  Vec<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

template <class T>
void copy_with_margins(const T* source, int count, T* target, int margin) {
  std::memset(target - margin, 0, margin * sizeof(T));
  if (source) std::memcpy(target, source, count * sizeof(T));
  std::memset(target + count, 0, margin * sizeof(T));
}

// One view's running sums. A line is cut into cells of one pixel fewer than a vector has lanes,
// and the bins that start in a cell on line 0 share a vector. On any other line they are shifted
// by a whole number of pixels and a fraction, for which the last lane leaves room.
template <class T>
class Projection {
 public:
  static constexpr int kCell = kLanes<T> - 1;
  static constexpr int kMargin = kLanes<T> + 4;

  Projection() = default;
  Projection(const Radon<T>& op, Arena& own)
      : starts_(own.take<Vec<T>>(capacity(op))), sums_(own.take<Vec<T>>(capacity(op))) {}

  void begin(const View& view, int bins) {
    view_ = &view, bins_ = bins;
    origin_ = floor(view.first);
    cells_ = int(start(bins - 1)) / kCell + 1;
    for (int cell = 0; cell < cells_; ++cell) starts_[cell] = sums_[cell] = Vec<T>{};
    for_slots([&](int, int cell, int lane, double offset) { starts_[cell][lane] = T(offset); });
  }

  RV_KERNEL_INLINE void add(const T* pixels, int line) {
    const double shift = line * view_->shear, whole = floor(shift);
    const int offset = int(origin_ + whole);
    // The cells that can touch the line.
    const int begin = larger(0, -offset - 3) / kCell;
    const int end = smaller(cells_, (view_->length - offset + kCell - 1) / kCell);
    const Vec<T> fraction = splat(safe_fraction<T>(shift - whole));
    const Vec<T> excess = splat(T(view_->stretch - 1));
    const Vec<T>* starts = starts_;
    Vec<T>* sums = sums_;
    for (int cell = begin; cell < end; ++cell) {
      const T* window = pixels + (offset + cell * kCell);
      const Taps<T> taps(starts[cell] + fraction);
      sums[cell] += bin_integral(taps.read(window), taps.read(window + 1), taps.read(window + 2),
                                 taps.fraction, excess, splat(T{1}));
    }
  }

  void write(T* bins) const {
    for_slots([&](int slot, int cell, int lane, double) {
      bins[view_->ray(slot, bins_)] = sums_[cell][lane] + T(view_->poison);
    });
  }

 private:
  Vec<T>*starts_, *sums_;
  const View* view_;
  double origin_;
  int bins_, cells_;

  static int64_t capacity(const Radon<T>& op) { return (op.detectors * 3 / 2 + 1) / kCell + 2; }
  double start(int slot) const { return view_->first - origin_ + slot * view_->stretch; }

  template <class Body>
  RV_INLINE void for_slots(Body body) const {
    for (int slot = 0, lane = 0, previous = -1; slot < bins_; ++slot) {
      const double position = start(slot);
      const int cell = int(position) / kCell;
      lane = cell == previous ? lane + 1 : 0;
      previous = cell;
      body(slot, cell, lane, position - cell * kCell);
    }
  }
};

template <class T>
class Projector {
 public:
  // Views that take each line in turn, so that a large image is fetched once for all of them.
  static constexpr int kGroup = 4;
  static int64_t tasks(const Radon<T>& op) { return ceil_div(op.views, kGroup); }

  Projector(const Radon<T>& op, const View* views, Team team, Arena& shared, Arena& own)
      : op_(op), views_(views), team_(team), lines_{op.height, op.width, nullptr} {
    lines_.memory = shared.take<T>(lines_.size());
    for (Projection<T>& projection : group_) projection = Projection<T>(op, own);
  }

  void operator()(int64_t plane) {
    fill_lines(op_.input + plane * op_.pixels());
    team_.sync();
    T* sinogram = op_.output + plane * op_.views * op_.rays();
    if (op_.borders) {
      team_.for_share(op_.views, [&](int64_t v) { trace(views_[v], sinogram + v * op_.rays()); });
    } else {
      const Range part = team_.share(op_.views);
      for (int64_t v = part.begin; v < part.end; v += kGroup) {
        project(views_ + v, int(smaller<int64_t>(kGroup, part.end - v)), sinogram + v * op_.rays());
      }
    }
    team_.sync();
  }

 private:
  static constexpr int kMargin = Projection<T>::kMargin;
  const Radon<T>& op_;
  const View* views_;
  Team team_;
  Lines<T, kMargin> lines_;
  Projection<T> group_[kGroup];

  void fill_lines(const T* image) const {
    const int height = op_.height, width = op_.width;
    team_.for_share(height, [&](int64_t i) {
      copy_with_margins(image + i * width, width, lines_.row(int(i)), kMargin);
    });
    constexpr int kBand = kCacheLine / sizeof(T);
    team_.for_share(ceil_div(width, kBand), [&](int64_t band) {
      const int begin = int(band) * kBand, end = smaller(begin + kBand, width);
      for (int j = begin; j < end; ++j) {
        copy_with_margins<T>(nullptr, height, lines_.column(j), kMargin);
      }
      for (int64_t i = 0; i < height; ++i) {
        for (int j = begin; j < end; ++j) lines_.column(j)[i] = image[i * width + j];
      }
    });
  }

  RV_KERNEL_FUNCTION void project(const View* views, int count, T* sinogram) {
    for (int v = 0; v < count; ++v) group_[v].begin(views[v], op_.detectors);
    for (int line = 0; line < larger(op_.height, op_.width); ++line) {
      for (int v = 0; v < count; ++v) {
        if (line < views[v].lines) group_[v].add(lines_.line(views[v], line), line);
      }
    }
    for (int v = 0; v < count; ++v) group_[v].write(sinogram + v * op_.detectors);
  }

  void trace(const View& view, T* sums) const {
    const int rays = op_.rays(), step = view.reversed ? -1 : 1;
    const Fixed stretch = view.fixed_stretch;
    for (int ray = 0; ray < rays; ++ray) sums[ray] = T(view.poison);
    for (int line = 0; line < view.lines; ++line) {
      const T* pixels = lines_.line(view, line);
      const int begin = larger(0, view.slot_before(0, line));
      const int end = smaller(rays, view.slot_before(view.length, line) + 2);
      Fixed position = view.start(begin, line);
      int64_t ray = view.ray(begin, rays);
#pragma GCC unroll 4
      for (int slot = begin; slot < end; ++slot, ray += step, position += stretch) {
        sums[ray] += pixels[position >> kFixedBits];
      }
    }
  }
};

// Works on tiles one vector wide, which stay in the first-level cache through all the views.
template <class T>
class BackProjector {
 public:
  static constexpr int kRows = 64;
  static int64_t tasks(const Radon<T>& op) {
    return ceil_div(op.height, kRows) * ceil_div(op.width, kLanes<T>);
  }

  BackProjector(const Radon<T>& op, const View* views, Team team, Arena& shared, Arena&)
      : op_(op), views_(views), team_(team), padded_(shared.take<T>(op.views * pitch())) {}

  void operator()(int64_t plane) const {
    const T* sinogram = op_.input + plane * op_.views * op_.rays();
    team_.for_share(op_.views, [&](int64_t v) {
      copy_with_margins(sinogram + v * op_.rays(), op_.rays(), bins(v), kMargin);
    });
    team_.sync();
    const int64_t across = ceil_div(op_.width, kLanes<T>);
    team_.for_share(tasks(op_), [&](int64_t tile) {
      // Bands of equal height give the threads equal work.
      const Range band = Team{int(tile / across), int(tasks(op_) / across)}.share(op_.height);
      const int top = int(band.begin), rows = int(band.end - band.begin);
      const int left = int(tile % across) * kLanes<T>;
      const int columns = smaller(kLanes<T>, op_.width - left);
      Vec<T> sums[kRows] = {};
      T poison = 0;
      for (int64_t v = 0; v < op_.views; ++v) {
        op_.borders ? add_borders(v, top, left, rows, columns, sums)
                    : add(v, top, left, rows, sums);
        poison += T(views_[v].poison);
      }
      T* corner = op_.output + plane * op_.pixels() + band.begin * op_.width + left;
      for (int64_t i = 0; i < rows; ++i) store(corner + i * op_.width, sums[i] + poison, columns);
    });
    team_.sync();
  }

 private:
  static constexpr int kMargin = kLanes<T> + 2;
  const Radon<T>& op_;
  const View* views_;
  Team team_;
  T* padded_;

  int64_t pitch() const { return op_.rays() + 2 * kMargin; }
  T* bins(int64_t v) const { return padded_ + v * pitch() + kMargin; }

  RV_KERNEL_FUNCTION void add(int64_t v, int top, int left, int rows, Vec<T>* sums) const {
    const View& view = views_[v];
    // Lanes count from the one that lies lowest on the detector.
    const int lowest = view.per_column < 0 ? kLanes<T> - 1 : 0;
    const Vec<T> lanes = (lane_numbers<T>() - T(lowest)) * T(view.per_column);
    const double per_row = view.per_row, last = op_.detectors + kMargin;
    const double corner = view.reach + top * per_row + (left + lowest) * view.per_column + kMargin;
    int wholes[kRows];
    T fractions[kRows];
    for (int i = 0; i < ((rows + 7) & ~7); ++i) {
      // A row that misses the detector reads the zeros beside it.
      const double position = clamped(corner + i * per_row, 0.0, last);
      wholes[i] = int(position);
      fractions[i] = safe_fraction<T>(position - wholes[i]);
    }
    const T* values = bins(v) - kMargin;
    const Vec<T> stretch = splat(T(view.stretch));
#pragma GCC unroll 2
    for (int i = 0; i < rows; ++i) {
      const T* window = values + wholes[i];
      const Taps<T> taps(lanes + fractions[i]);
      sums[i] +=
          pixel_mean(taps.read(window), taps.read(window + 1), taps.fraction, stretch, splat(T{1}));
    }
  }

  void add_borders(int64_t v, int top, int left, int rows, int columns, Vec<T>* sums) const {
    const View view = views_[v];
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) {
        sums[i][j] += view.crossing(bins(v), op_.rays(), top + i, left + j);
      }
    }
  }
};

template <class Worker, class T>
void run_planes(Context& context, const Radon<T>& op, const View* views) {
  const int64_t work = op.views * op.pixels() / kLanes<T>;
  Schedule(context, op.planes, Worker::tasks(op), work)
      .run(context, [&](Team team, Arena& shared, Arena& own) {
        return Worker(op, views, team, shared, own);
      });
}

template <class T>
void radon(Context& context, const Radon<T>& op) {
  View* views = carve(context, [&](Arena& arena) { return arena.take<View>(op.views); });
  for (int64_t v = 0; v < op.views; ++v) views[v] = View(op, v);
  if (op.adjoint) return run_planes<BackProjector<T>>(context, op, views);
  run_planes<Projector<T>>(context, op, views);
}

}  // namespace

RV_DEFINE_KERNEL(Radon, radon)

}  // namespace rv::RV_TARGET
