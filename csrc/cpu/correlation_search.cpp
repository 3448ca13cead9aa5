// The search of a 2-D window, one of its rows at a time. Only the running minima are kept.
#include "cpu/correlation_band.h"

namespace rv::RV_TARGET {
namespace {

// This many pixels' minima stay in the first-level cache while the window's rows pass.
constexpr int kStretch = 32;

template <class T>
class Searcher {
  using V = Vec<T>;
  static constexpr int N = kLanes<T>;
  static constexpr T kInfinity = __builtin_huge_val();

  // For N columns of one pixel's window. Rows are kept as numbers of the scores' type.
  struct Columns {
    V least, row, bias;
  };

 public:
  Searcher(const CorrelationSearch<T>& op, Team team, Arena& shared, Arena& own)
      : op_(op),
        team_(team),
        vectors_(int(ceil_div(op.columns(), N))),
        scorer_(op, {op.width, op.columns(), op.start, 1}, own),
        packed_(shared.take<T>(op.height * scorer_.packed_size())),
        columns_(own.take<Columns>(kStretch * vectors_)),
        ranks_(own.take<V>(vectors_)),
        outside_(own.take<T>(vectors_ * N)) {}

  void operator()(int64_t item) {
    for (int l = 0; l < vectors_ * N; ++l) {
      ranks_[l / N][l % N] = T(rank_of_shift(l + op_.start));
      outside_[l] = op_.outside;
    }
    const int64_t row_size = op_.width * op_.channels;
    const T* end = op_.right + op_.batch * op_.height * row_size;
    team_.for_share(op_.height, [&](int64_t y) {
      scorer_.pack(op_.right + (item * op_.height + y) * row_size, end, packed(y));
    });
    team_.sync();
    // Down a stretch of columns, so that one row's window is mostly the last one's.
    for (int64_t x = 0; x < op_.width; x += kStretch) {
      team_.for_share(op_.height, [&](int64_t y) {
        search((item * op_.height + y) * op_.width, y, {x, smaller(x + kStretch, op_.width)});
      });
    }
    team_.sync();
  }

 private:
  CorrelationSearch<T> op_;
  Team team_;
  int vectors_;
  BandScorer<T> scorer_;
  T* packed_;
  Columns* columns_;
  V* ranks_;
  T* outside_;

  T* packed(int64_t y) const { return packed_ + y * scorer_.packed_size(); }

  RV_KERNEL_FUNCTION void search(int64_t first, int64_t y, Range stretch) {
    const int columns = op_.columns(), rows = op_.rows(), vectors = vectors_;
    const auto state = [&](int64_t x) { return columns_ + (x - stretch.begin) * vectors; };
    for (int64_t x = stretch.begin; x < stretch.end; ++x) start(first + x, state(x));
    for (int rank = 0; rank < rows; ++rank) {
      const int dy = shift_of_rank(rank), row = dy + rows / 2;
      const auto visit = [&](int64_t x, const T* scores) {
        const int64_t place = (first + x) * op_.count + columns + row;
        op_.found[place] = update(state(x), scores, row, op_.bias ? op_.bias[place] : 0);
      };
      if (op_.has_row(y + dy)) {
        scorer_.score(op_.left + first * op_.channels, packed(y + dy), stretch, op_.outside, visit);
      } else {
        for (int64_t x = stretch.begin; x < stretch.end; ++x) visit(x, outside_);
      }
    }
    for (int64_t x = stretch.begin; x < stretch.end; ++x) {
      int* found = op_.found + (first + x) * op_.count;
      const Columns* kept = state(x);
      for (int l = 0; l < columns; ++l) found[l] = int(kept[l / N].row[l % N]);
    }
  }

  // An infinite bias keeps the lanes past the window from winning.
  void start(int64_t pixel, Columns* kept) const {
    const T* end = op_.bias ? op_.bias + (pixel + 1) * op_.count : nullptr;
    for (int k = 0; k < vectors_; ++k) {
      const V bias = end ? load_within(end - op_.count + k * N, end) : V{};
      const auto in_use = lane_numbers<T>() < T(op_.columns() - k * N);
      kept[k] = {splat(kInfinity), splat(T(op_.rows() / 2)), in_use ? bias : splat(kInfinity)};
    }
  }

  // Takes in one row of a pixel's window, and returns that row's best column.
  RV_KERNEL_INLINE int update(Columns* kept, const T* scores, int row, T row_bias) const {
    const int vectors = vectors_;
    const V* ranks = ranks_;
    V least = splat(kInfinity);
    for (int k = 0; k < vectors; ++k) {
      const V score = load(scores + k * N), biased = score + row_bias;
      kept[k].row = biased < kept[k].least ? splat(T(row)) : kept[k].row;
      kept[k].least = vector_min(biased, kept[k].least);
      least = vector_min(score + kept[k].bias, least);
    }
    least = least_lane<T>(least);
    V rank = splat(T(op_.columns() - 1));
    for (int k = 0; k < vectors; ++k) {
      rank = load(scores + k * N) + kept[k].bias == least ? vector_min(ranks[k], rank) : rank;
    }
    return shift_of_rank(int(least_lane<T>(rank)[0])) - op_.start;
  }
};

template <class T>
void search(Context& context, const CorrelationSearch<T>& op) {
  schedule_rows<T>(context, op, [&](Team team, Arena& shared, Arena& own) {
    return Searcher<T>(op, team, shared, own);
  });
}

}  // namespace

RV_DEFINE_KERNEL(CorrelationSearch, search)

}  // namespace rv::RV_TARGET
