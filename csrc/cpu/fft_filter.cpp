// Three passes over a plane: rows, columns (there and back while in cache), and rows again.
#include "ops/fft_filter.h"

#include "common/real_pair.h"
#include "cpu/fft.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

template <class T>
class FilterWorker {
  static constexpr int N = kLanes<T>;

 public:
  FilterWorker(const FftFilter<T>& op, const FftPlan& row_plan, const FftPlan& column_plan,
               Team team, Arena& shared, Arena& own)
      : op_(op),
        team_(team),
        along_rows_(row_plan, own),
        along_columns_(column_plan, own),
        strips_(int(ceil_div(op.half(), N))),
        // Room for whole tiles of rows. An odd pitch keeps strips out of each other's cache sets.
        pitch_((column_plan.length + 2 * N) | 1),
        plane_(shared.take<Pack<T>>(op.terms() * strips_ * pitch_)),
        line_(own.take<Pack<T>>(larger(row_plan.length + N, column_plan.length))) {}

  void operator()(int64_t plane) {
    along_rows_.prepare(line_);
    along_columns_.prepare(line_);
    team_.for_share(ceil_div(op_.in.height, 2 * N), [&](int64_t band) {
      for (int term = 0; term < op_.terms(); ++term) {
        read_rows(op_.input_of(term, plane), int(band) * 2 * N);
        along_rows_.forward(line_);
        put_band(term, int(band) * 2 * N);
      }
    });
    team_.sync();
    team_.for_share(strips_, [&](int64_t s) { filter_columns(plane, int(s)); });
    team_.sync();
    team_.for_share(ceil_div(op_.out.height, 2 * N), [&](int64_t band) {
      get_band(int(band) * 2 * N);
      along_rows_.inverse(line_);
      write_rows(op_.output + plane * op_.out.pixels(), int(band) * 2 * N);
    });
    team_.sync();
  }

 private:
  const FftFilter<T>& op_;
  Team team_;
  StripFft<T> along_rows_, along_columns_;
  int strips_;
  int64_t pitch_;
  Pack<T>* plane_;  // for each term, strips of N frequencies of the rows
  Pack<T>* line_;   // a band of rows: N as real parts, and the next N as imaginary parts

  RV_KERNEL_INLINE Pack<T>* strip(int term, int s) const {
    return plane_ + (term * strips_ + s) * pitch_;
  }

  RV_KERNEL_INLINE Pack<T>& frequency(int k) const {
    return line_[along_rows_.slot(centred_frequency(k, op_.grid.width))];
  }

  template <class Body>
  static RV_KERNEL_INLINE void each_lane(Body body) {
#pragma GCC unroll 16
    for (int i = 0; i < N; ++i) body(i);
  }

  // body(column, count, first row, rows that exist, part) for each square of a band.
  template <class Body>
  static RV_KERNEL_INLINE void for_tiles(Extent image, int top, Body body) {
    const auto half = [&](int first, auto part) {
      const int rows = image.height - first;
      for_vectors<T>(image.width, [&](int64_t column, int count) {
        if (rows >= N) return body(column, count, first, N, part);
        body(column, count, first, rows, part);
      });
    };
    half(top, &Pack<T>::re);
    half(top + N, &Pack<T>::im);
  }

  RV_KERNEL_FUNCTION void read_rows(const T* image, int top) const {
    const int64_t width = op_.in.width;
    for_tiles(op_.in, top, [&](int64_t column, int count, int first, int rows, auto part) {
      Vec<T> tile[N];
      each_lane([&](int i) {
        tile[i] = i < rows ? load(image + (first + i) * width + column, count) : Vec<T>{};
      });
      transpose<T>(tile);
      each_lane([&](int i) { line_[column + i].*part = tile[i]; });
    });
    clear<T>(line_ + width, op_.grid.width - width);
  }

  RV_KERNEL_FUNCTION void write_rows(T* image, int top) const {
    const int64_t width = op_.out.width;
    for_tiles(op_.out, top, [&](int64_t column, int count, int first, int rows, auto part) {
      Vec<T> tile[N];
      each_lane([&](int i) { tile[i] = i < count ? line_[column + i].*part : Vec<T>{}; });
      transpose<T>(tile);
      each_lane([&](int i) {
        if (i < rows) store(image + (first + i) * width + column, tile[i], count);
      });
    });
  }

  RV_KERNEL_FUNCTION void put_band(int term, int top) const {
    for (int s = 0; s < strips_; ++s) {
      Pack<T> pairs[2][N];
      for (int i = 0; i < N; ++i) {
        const int k = smaller(s * N + i, op_.half() - 1);
        split_pair(frequency(k), frequency(-k), pairs[0][i], pairs[1][i]);
      }
      transpose_packs(pairs[0], strip(term, s) + top);
      transpose_packs(pairs[1], strip(term, s) + top + N);
    }
  }

  RV_KERNEL_FUNCTION void get_band(int top) const {
    for (int s = 0; s < strips_; ++s) {
      Pack<T> pairs[2][N];
      transpose_packs(strip(0, s) + top, pairs[0]);
      transpose_packs(strip(0, s) + top + N, pairs[1]);
      for (int i = 0, k = s * N; i < N && k < op_.half(); ++i, ++k) {
        join_pair(pairs[0][i], pairs[1][i], frequency(k), frequency(-k));
      }
    }
  }

  static RV_KERNEL_INLINE void transpose_packs(const Pack<T>* source, Pack<T>* target) {
    const auto one = [&](auto part) {
      Vec<T> tile[N];
      each_lane([&](int i) { tile[i] = source[i].*part; });
      transpose<T>(tile);
      each_lane([&](int i) { target[i].*part = tile[i]; });
    };
    one(&Pack<T>::re);
    one(&Pack<T>::im);
  }

  void filter_columns(int64_t plane, int s) const {
    for (int term = 0; term < op_.terms(); ++term) add_term(term, op_.spectrum_of(term, plane), s);
    along_columns_.inverse(strip(0, s));
    // Rows that fill up the last band share transforms with wanted ones, so they must be finite.
    clear<T>(strip(0, s) + op_.out.height, 2 * N);
  }

  // The sum of the terms' spectra builds up in the first term's strip.
  RV_KERNEL_FUNCTION void add_term(int term, const Complex<T>* spectrum, int s) const {
    const int height = op_.grid.height, lanes = smaller(N, op_.half() - s * N);
    const int64_t half = op_.half();
    const T scale = op_.scale();
    Pack<T>* const sum = strip(0, s);
    Pack<T>* const columns = strip(term, s);
    clear<T>(columns + op_.in.height, height - op_.in.height);
    along_columns_.forward(columns);
    Complex<T> last[N] = {};
    for (int k = 0; k < height; ++k) {
      const Complex<T>* gains = spectrum + k * half + s * N;
      prefetch(gains + 2 * N - 1);
      // Lanes past the edge may read on into the next row, as they are never used.
      if (lanes < N && (height - k) * half < (s + 1) * N) {
        std::memcpy(last, gains, lanes * sizeof(Complex<T>));
        gains = last;
      }
      const int slot = along_columns_.slot(centred_frequency(k, height));
      const Pack<T> product = scaled(columns[slot], scale) * load_pack(gains);
      sum[slot] = term ? sum[slot] + product : product;
    }
  }
};

template <class T>
void fft_filter(Context& context, const FftFilter<T>& op) {
  const FftPlan rows = plan_strip_fft<T>(op.grid.width);
  const FftPlan columns = plan_strip_fft<T>(op.grid.height);
  const Schedule schedule(context, op.planes, ceil_div(op.half(), kLanes<T>),
                          (1 + op.terms()) * op.grid.pixels() / kLanes<T>);
  schedule.run(context, [&](Team team, Arena& shared, Arena& own) {
    return FilterWorker<T>(op, rows, columns, team, shared, own);
  });
}

}  // namespace

RV_DEFINE_KERNEL(FftFilter, fft_filter)

}  // namespace rv::RV_TARGET
