// A field of experts by bands of rows. Each band's transposed filtering reaches into its
// neighbours and the border, so it goes to memory of its own, and a second pass adds those up.
#include "cpu/experts_run.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

// The cut depends on the image's size alone, so an item has the same bits in every batch.
struct Bands {
  int64_t pitch, rows, count;
  int64_t length;  // of a padded band, with room for the last run to end in

  template <class T>
  explicit Bands(const Experts<T>& op) : pitch(op.width + op.size - 1) {
    constexpr int64_t kPixels = 4096, kLeastRows = 8;
    rows = ceil_div(op.height, ceil_div(op.height, larger(kLeastRows, kPixels / pitch)));
    count = ceil_div(op.height, rows);
    length = (rows + op.size - 1) * pitch + Run<T>::kPixels;
  }
};

template <class T>
FilterBank<T> pack(Context& context, const Experts<T>& op, int64_t pitch) {
  constexpr int kUnit = kLanes<T> > kFilterRows ? kLanes<T> : kFilterRows;
  const int taps = op.size * op.size, padded_taps = int(ceil_div(taps, kTapRows)) * kTapRows;
  const int stride = int(ceil_div(op.count, kUnit)) * kUnit;
  const int length = op.potential == Potential::kSpline ? VectorMath<T>::padded(op.knots) : 0;
  const int entries = op.count * kSplineRows * length;
  const FilterBank<T> bank = carve(context, [&](Arena& arena) {
    return FilterBank<T>{op.count,
                         taps,
                         op.knots,
                         op.potential,
                         stride,
                         padded_taps,
                         length,
                         arena.take<T>(padded_taps * stride),
                         arena.take<int64_t>(padded_taps),
                         arena.take<T>(entries),
                         op.weights};
  });
  std::memset(bank.filters, 0, sizeof(T) * padded_taps * stride);
  std::memset(bank.offsets, 0, sizeof(int64_t) * padded_taps);
  std::memset(bank.tables, 0, sizeof(T) * entries);
  for (int tap = 0; tap < taps; ++tap) {
    const int row = tap % op.size, column = tap / op.size;
    bank.offsets[tap] = row * pitch + column;
    for (int k = 0; k < op.count; ++k) {
      bank.filters[tap * stride + k] = op.filters[k * taps + row * op.size + column];
    }
  }
  for (int k = 0; length && k < op.count; ++k) {
    fill_spline_table(op.weights + k * op.knots, op.knots, bank.tables + k * kSplineRows * length,
                      length);
  }
  return bank;
}

template <class T>
class Worker {
 public:
  // This thread's share of the run's sums, kept in double precision between bands.
  double *filter_totals, *weight_totals;

  Worker(const Experts<T>& op, const FilterBank<T>& bank, Arena& arena)
      : op_(op), bands_(op), run_(bank, op.filters_gradient, arena) {
    filter_sums_ = op.filters_gradient ? bank.padded_taps * bank.stride : 0;
    weight_sums_ = op.filters_gradient ? op.count * Run<T>::weight_sums_each(bank) : 0;
    filter_totals = arena.take<double>(filter_sums_);
    weight_totals = arena.take<double>(weight_sums_);
    x_ = arena.take<T>(bands_.length);
    v_ = arena.take<T>(op.v ? bands_.length : 0);
    keep_ = arena.take<T>(bands_.length);
  }

  void clear() {
    for (int i = 0; i < filter_sums_; ++i) filter_totals[i] = run_.filter_sums[i] = 0;
    for (int i = 0; i < weight_sums_; ++i) weight_totals[i] = run_.weight_sums[i] = 0;
  }

  void absorb(const Worker& other) {
    for (int i = 0; i < filter_sums_; ++i) filter_totals[i] += other.filter_totals[i];
    for (int i = 0; i < weight_sums_; ++i) weight_totals[i] += other.weight_totals[i];
  }

  // Returns the band's energy, or fills `target` with its share of the padded image.
  double process(int64_t task, T* target) {
    const int64_t plane = task / bands_.count, first = task % bands_.count * bands_.rows;
    const int64_t rows = smaller(bands_.rows, op_.height - first), pitch = bands_.pitch;
    pad(op_.x + plane * op_.height * op_.width, first, rows, x_);
    if (op_.v) pad(op_.v + plane * op_.height * op_.width, first, rows, v_);
    std::memset(keep_, 0, sizeof(T) * bands_.length);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < op_.width; ++i) keep_[row * pitch + i] = 1;
    }
    if (target) std::memset(target, 0, sizeof(T) * bands_.length);
    double energy = 0;
    for (int64_t i = 0; i < (rows - 1) * pitch + op_.width; i += Run<T>::kPixels) {
      if (!target) {
        energy += run_.energy(x_ + i, keep_ + i);
      } else if (!op_.v) {
        run_.add_gradient(x_ + i, keep_ + i, target + i);
      } else {
        run_.add_hessian(x_ + i, v_ + i, keep_ + i, target + i);
      }
    }
    move(run_.filter_sums, filter_totals, filter_sums_);
    move(run_.weight_sums, weight_totals, weight_sums_);
    return energy;
  }

 private:
  const Experts<T>& op_;
  const Bands bands_;
  Run<T> run_;
  int filter_sums_, weight_sums_;
  T *x_, *v_, *keep_;

  void pad(const T* plane, int64_t first, int64_t rows, T* line) const {
    const T* const end = line + bands_.length;
    for (int64_t row = 0; row < rows + op_.size - 1; ++row, line += bands_.pitch) {
      const T* source = plane + mirrored(first + row, op_.height, op_.size) * op_.width;
      std::memcpy(line + op_.size / 2, source, sizeof(T) * op_.width);
      for_margins(op_.width, op_.size,
                  [&](int64_t i) { line[i] = source[mirrored(i, op_.width, op_.size)]; });
    }
    std::memset(line, 0, sizeof(T) * (end - line));
  }

  static void move(T* sums, double* totals, int count) {
    for (int i = 0; i < count; ++i) totals[i] += sums[i], sums[i] = 0;
  }
};

// One row of the result, from every band's copy of it.
template <class T>
void gather(const Experts<T>& op, const Bands& bands, const T* shares, int64_t row) {
  T* __restrict target = op.image + row * op.width;
  const T* plane = shares + row / op.height * bands.count * bands.length;
  std::memset(target, 0, sizeof(T) * op.width);
  for_copies(row % op.height, op.height, op.size, [&](int64_t position) {
    for_tiles_over(position, bands.rows, bands.count, op.size, [&](int64_t band, int64_t line) {
      const T* __restrict source = plane + band * bands.length + line * bands.pitch;
      for (int64_t i = 0; i < op.width; ++i) target[i] += source[i + op.size / 2];
      for_margins(op.width, op.size,
                  [&](int64_t i) { target[mirrored(i, op.width, op.size)] += source[i]; });
    });
  });
}

template <class T>
void write_gradients(const Experts<T>& op, const FilterBank<T>& bank, const Worker<T>& sums) {
  const int each = Run<T>::weight_sums_each(bank);
  for (int k = 0; k < op.count; ++k) {
    for (int tap = 0; tap < bank.taps; ++tap) {
      op.filters_gradient[k * bank.taps + tap % op.size * op.size + tap / op.size] =
          T(sums.filter_totals[tap * bank.stride + k]);
    }
    const double* totals = sums.weight_totals + k * each;
    const auto moment = [&](int cell, int n) { return totals[cell * Run<T>::kMoments + n]; };
    for (int knot = 0; knot < op.knots; ++knot) {
      double sum = op.knots > 1 ? knot_gradient(knot, op.knots, moment) : 0;
      for (int lane = 0; op.knots == 1 && lane < each; ++lane) sum += totals[lane];
      op.weights_gradient[k * op.knots + knot] = T(sum);
    }
  }
}

template <class T>
void experts(Context& context, const Experts<T>& op) {
  constexpr int64_t kProductsWorthAThread = 1 << 20;
  const Bands bands(op);
  const FilterBank<T> bank = pack(context, op, bands.pitch);
  const int64_t planes = op.batch * op.channels, tasks = planes * bands.count;
  const int64_t worth =
      planes * op.height * op.width * op.count * bank.taps / kProductsWorthAThread;
  const int threads =
      int(larger<int64_t>(1, smaller<int64_t>(context.threads, smaller(tasks, worth))));
  const int64_t own_bytes = bytes_of([&](Arena& arena) { Worker<T>(op, bank, arena); });
  T* shares;
  double* energies;
  unsigned char* memory = carve(context, [&](Arena& arena) {
    shares = arena.take<T>(op.image ? tasks * bands.length : 0);
    energies = arena.take<double>(tasks);
    return arena.take<unsigned char>(threads * own_bytes);
  });
  const auto worker_of = [&](int rank) {
    Arena arena{memory + rank * own_bytes};
    return Worker<T>(op, bank, arena);
  };
  int members = 1;
#pragma omp parallel num_threads(threads)
  {
    const Team team{omp_get_thread_num(), omp_get_num_threads()};
    if (team.rank == 0) members = team.size;
    Worker<T> worker = worker_of(team.rank);
    worker.clear();
    team.for_share(tasks, [&](int64_t task) {
      energies[task] = worker.process(task, op.image ? shares + task * bands.length : nullptr);
    });
    if (op.image) {
      team.sync();
      team.for_share(planes * op.height, [&](int64_t row) { gather(op, bands, shares, row); });
    }
  }
  for (int64_t item = 0, each = op.channels * bands.count; op.energy && item < op.batch; ++item) {
    double sum = 0;
    for (int64_t i = 0; i < each; ++i) sum += energies[item * each + i];
    op.energy[item] = T(sum);
  }
  if (!op.filters_gradient) return;
  Worker<T> total = worker_of(0);
  for (int rank = 1; rank < members; ++rank) total.absorb(worker_of(rank));
  write_gradients(op, bank, total);
}

}  // namespace

RV_DEFINE_KERNEL(Experts, experts)

}  // namespace rv::RV_TARGET
