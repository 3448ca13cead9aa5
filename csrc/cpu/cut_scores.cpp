#include "common/cut_scores.h"

#include "cpu/ragged.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {
namespace {

// Rows taken together, so that a column's sums come from the outer caches once for them all.
constexpr int64_t kStrip = 4;
// What an edge costs besides its features, in vector operations.
constexpr int64_t kEdgeWork = 16;

// Sums term(read), where read(array) gives the next vector, or the next element of an array that
// is shorter than one. A partial load would stall each of these short sums, so the last vector
// moves back instead. Stretches keep rounding from growing.
template <class T, class Term>
RV_KERNEL_INLINE T sum_over(int64_t size, Term term) {
  constexpr int64_t kStretch = 4096;
  constexpr int N = kLanes<T>;
  if (size < N) {
    T sum = 0;
    for (int64_t i = 0; i < size; ++i) sum += term([&](const T* array) { return array[i]; });
    return sum;
  }
  const auto at = [&](int64_t i) { return term([&](const T* array) { return load(array + i); }); };
  const auto total = [](Vec<T> v) {
    return join_lanes<T>(v, [](Vec<T> a, Vec<T> b) { return a + b; })[0];
  };
  const int64_t whole = (size - 1) / N * N;
  Vec<T> last = lane_numbers<T>() >= T(whole + N - size) ? at(size - N) : Vec<T>{};
  if (whole <= 4 * N) {
    for (int64_t i = 0; i < whole; i += N) last += at(i);
    return total(last);
  }
  double sum = 0;
  for (int64_t start = 0; start < whole; start += kStretch, last = Vec<T>{}) {
    sum += total(last + sum_vectors<T>(smaller(kStretch, whole - start),
                                       [&](int64_t i, int) { return at(start + i); }));
  }
  return T(sum);
}

template <class T>
RV_KERNEL_INLINE Normalizer<T> normalizer_of(const T* features, int64_t depth) {
  return find_normalizer<T>([&](T prescale) {
    return sum_over<T>(depth, [&](auto read) {
      const auto value = read(features) * prescale;
      return value * value;
    });
  });
}

// Calls body(i) for the fewer than 2 × kRun elements from `done` on, in runs of fixed lengths.
template <int kRun, class Body>
RV_KERNEL_INLINE void for_rest(int64_t done, int64_t depth, Body body) {
  if (depth & kRun) {
#pragma omp simd
    for (int i = 0; i < kRun; ++i) body(done + i);
    done += kRun;
  }
  if constexpr (kRun > 1) for_rest<kRun / 2>(done, depth, body);
}

// Calls body(i) for each element, vectorised, and meanwhile fetches the next column's features.
// The compiler converts between floats and doubles better from a plain loop than from vectors.
template <int kRows, class T, class Body>
RV_KERNEL_INLINE void for_features(const T* features, int64_t depth, int64_t pitch, Body body) {
  constexpr int kLine = kCacheLine / sizeof(T);
  int64_t done = 0;
  for (; done + kLine <= depth; done += kLine) {
    for (int r = 0; r < kRows; ++r) prefetch(features + r * pitch + depth + done);
#pragma omp simd
    for (int i = 0; i < kLine; ++i) body(done + i);
  }
  for_rest<kLine / 2>(done, depth, body);
}

// Adds the edges of kRows rows from `top` in one column. Their norms are found side by side, and
// the column's sums are read and written once.
template <int kRows, class T>
RV_KERNEL_FUNCTION void add_edges(const CutSums<T>& op, int64_t item, int64_t top, int64_t column,
                                  double* sums) {
  const PairBlock<T> block = op.block;
  const int64_t pair = block.pair(item, top, column), width = block.width();
  const int64_t pitch = block.columns * block.depth;
  const T* features = block.features + pair * block.depth;
  double* earlier = sums + top * width;
  double* later = sums + block.frame_of(column) * width;
  Normalizer<T> normalize[kRows];
  for (int r = 0; r < kRows; ++r) normalize[r] = normalizer_of(features + r * pitch, block.depth);
  double net[kOutChange] = {};
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) {
    const double change = op.change[pair + r * block.columns];
    const bool is_step = block.is_step(item, top + r, column);
#pragma GCC unroll 8
    for (int tally = 0; tally <= kStep; ++tally) {
      const double value = tally_of_edge(tally, change, normalize[r].inverse != 0, is_step);
      earlier[r * width + tally] += value;
      if (is_net(tally)) net[tally] += value;
    }
  }
  for (int tally = 0; tally < kOutChange; ++tally) later[tally] -= net[tally];
  for_features<kRows>(features, block.depth, pitch, [&](int64_t i) {
    double all = later[kTallies + i];
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const double unit = normalize[r](features[r * pitch + i]);
      earlier[r * width + kTallies + i] += unit;
      all -= unit;
    }
    later[kTallies + i] = all;
  });
}

template <class T>
Schedule schedule_strips(const Context& context, const PairBlock<T>& block) {
  return {context, block.batch, larger<int64_t>(1, ceil_div(block.rows, kStrip)),
          block.rows * block.columns * (kEdgeWork + block.depth / kLanes<T>)};
}

// Calls body(rows, column) over this member's strips. They are dealt out in turn, because earlier
// rows have more edges.
template <class T, class Body>
RV_KERNEL_INLINE void for_strips(const PairBlock<T>& block, Team team, Body body) {
  for (int64_t top = team.rank * kStrip; top < block.rows; top += team.size * kStrip) {
    const int64_t bottom = smaller(top + kStrip, block.rows);
    for (int64_t column = 0; column < block.columns; ++column) body(Range{top, bottom}, column);
  }
}

template <class T>
void cut_sums(Context& context, const CutSums<T>& op) {
  const PairBlock<T>& block = op.block;
  const int64_t size = block.frames * block.width();
  schedule_strips(context, block).run(context, [&](Team team, Arena& shared, Arena& own) {
    // Any row may touch any column, so each member but the first adds into a copy of the sums.
    double** copies = shared.take<double*>(context.threads);
    double* copy = own.take<double>(context.threads > 1 ? size : 0);
    return [&, team, copies, copy](int64_t item) {
      double* total = op.sums + item * size;
      double* sums = copies[team.rank] = team.rank == 0 ? total : copy;
      std::memset(sums, 0, size * sizeof(double));
      for_strips(block, team, [&](Range rows, int64_t column) {
        if (rows.begin >= block.frame_of(column)) return;
        int edges = 0;
        for (int64_t row = rows.begin; row < rows.end; ++row)
          edges += block.is_edge(item, row, column);
        if (edges == kStrip) return add_edges<kStrip>(op, item, rows.begin, column, sums);
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          if (block.is_edge(item, row, column)) add_edges<1>(op, item, row, column, sums);
        }
      });
      team.sync();
      const Range part = team.share(size);
      for (int member = 1; member < team.size; ++member) {
        const double* other = copies[member];
        for (int64_t i = part.begin; i < part.end; ++i) total[i] += other[i];
      }
      team.sync();
    };
  });
}

template <class T>
RV_KERNEL_FUNCTION void write_pair_gradients(const CutSumsBackward<T>& op, int64_t item,
                                             int64_t row, int64_t column) {
  const PairBlock<T>& block = op.block;
  const int64_t pair = block.pair(item, row, column), depth = block.depth;
  const T* features = block.features + pair * depth;
  T* gradient = op.features_gradient + pair * depth;
  const double* earlier = op.sums_gradient + (item * block.frames + row) * block.width();
  const double* later = earlier + (block.frame_of(column) - row) * block.width();
  const bool is_edge = block.is_edge(item, row, column);
  op.change_gradient[pair] =
      is_edge ? T(change_gradient(earlier, later, block.is_step(item, row, column))) : 0;
  if (depth == 0) return;
  const Normalizer<T> normalize = is_edge ? normalizer_of(features, depth) : Normalizer<T>{1, 0};
  if (normalize.inverse == 0) {
    std::memset(gradient, 0, depth * sizeof(T));
    return;
  }
  for_features<1>(features, depth, 0,
                  [&](int64_t i) { gradient[i] = T(earlier[kTallies + i] - later[kTallies + i]); });
  // Only the part across the unit vector turns it.
  const T along =
      sum_over<T>(depth, [&](auto read) { return normalize(read(features)) * read(gradient); });
  for_features<1>(features, depth, 0, [&](int64_t i) {
    gradient[i] = normalize(gradient[i] - along * normalize(features[i]));
  });
}

template <class T>
void cut_sums_backward(Context& context, const CutSumsBackward<T>& op) {
  schedule_strips(context, op.block).run(context, [&](Team team, Arena&, Arena&) {
    return [&, team](int64_t item) {
      for_strips(op.block, team, [&](Range rows, int64_t column) {
        for (int64_t row = rows.begin; row < rows.end; ++row)
          write_pair_gradients(op, item, row, column);
      });
    };
  });
}

// Calls body(item, crossing) with room for a running sum of unit features, set to zero.
template <class Body>
void for_streams(Context& context, const FrameSums& sums, Body body) {
  const int64_t depth = sums.width - kTallies;
  const Schedule schedule(context, sums.batch, 1, sums.frames * sums.width / kLanes<double>);
  schedule.run(context, [&](Team, Arena&, Arena& own) {
    return [&, crossing = own.take<double>(sums.width)](int64_t item) {
      std::memset(crossing, 0, depth * sizeof(double));
      body(item, crossing);
    };
  });
}

// Moves the cut past a frame.
void pass_frame(double* crossing, const FrameSums& sums, int64_t item, int64_t frame) {
  const double* units = sums.of(item, frame) + kTallies;
  for (int64_t i = 0; i < sums.width - kTallies; ++i) crossing[i] += units[i];
}

RV_KERNEL_FUNCTION double squared_norm(const double* vector, int64_t size) {
  return sum_over<double>(size, [&](auto read) { return read(vector) * read(vector); });
}

template <class T>
void cut_tables(Context& context, const CutTables<T>& op) {
  for_streams(context, op.sums, [&](int64_t item, double* crossing) {
    write_tables(op, item, [&](int64_t k) {
      pass_frame(crossing, op.sums, item, k);
      return squared_norm(crossing, op.sums.width - kTallies);
    });
  });
}

template <class T>
void cut_tables_backward(Context& context, const CutTablesBackward<T>& op) {
  const FrameSums& sums = op.sums;
  const int64_t depth = sums.width - kTallies, cuts = sums.frames - 1;
  for_streams(context, sums, [&](int64_t item, double* crossing) {
    write_tally_gradients(op, item);
    const auto gradient = [&](int64_t frame) {
      return op.sums_gradient + sums.offset(item, frame) + kTallies;
    };
    double edges = 0;
    for (int64_t k = 0; k < cuts; ++k) {
      edges += sums.of(item, k)[kNetEdges];
      pass_frame(crossing, sums, item, k);
      const double weight = consistency_weight(op, item, k, edges);
      double* by_crossing = gradient(k);
      for (int64_t i = 0; i < depth; ++i) by_crossing[i] = weight * crossing[i];
    }
    // A frame's sums enter every cut from its own on.
    std::memset(gradient(cuts), 0, depth * sizeof(double));
    for (int64_t k = cuts - 1; k >= 0; --k) {
      double *own = gradient(k), *next = gradient(k + 1);
      for (int64_t i = 0; i < depth; ++i) own[i] += next[i];
    }
  });
}

}  // namespace

RV_DEFINE_KERNEL(CutSums, cut_sums)
RV_DEFINE_KERNEL(CutSumsBackward, cut_sums_backward)
RV_DEFINE_KERNEL(CutTables, cut_tables)
RV_DEFINE_KERNEL(CutTablesBackward, cut_tables_backward)

}  // namespace rv::RV_TARGET
