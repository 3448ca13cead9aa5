// The scalar arithmetic of the score tables (see ops/cut_scores.h).
#pragma once

#include <math.h>

#include "common/arena.h"
#include "ops/cut_scores.h"

namespace rv::RV_TARGET {

// Turns a feature vector into a unit one, in two factors since 1 / norm may not fit in a T.
template <class T>
struct Normalizer {
  T prescale;
  T inverse;  // 0 for a zero vector, NaN for one that is not finite

  // In this order, a large gradient overflows only if the result does.
  template <class Value>
  RV_INLINE Value operator()(Value value) const {
    return value * inverse * prescale;
  }
};

// sum_squares(s) is the squared norm of s times the vector. It is called again only if the
// squares leave the range of T.
template <class T, class SumSquares>
RV_KERNEL_INLINE Normalizer<T> find_normalizer(SumSquares sum_squares) {
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr T kTiny = T(kSingle ? 0x1p-80 : 0x1p-800), kRescue = T(kSingle ? 0x1p90 : 0x1p700);
  T prescale = 1, squares = sum_squares(prescale);
  if (squares < kTiny || squares == T(INFINITY)) {
    prescale = squares < 1 ? kRescue : 1 / kRescue;
    squares = sum_squares(prescale);
  }
  if (squares == 0) return {1, 0};
  return {prescale, squares < T(INFINITY) ? 1 / T(sqrt(squares)) : T(NAN)};
}

// What an edge adds to a tally of its earlier frame.
RV_INLINE double tally_of_edge(int tally, double change, bool has_direction, bool is_step) {
  switch (tally) {
    case kNetChange:
    case kOutChange:
      return change;
    case kNetEdges:
    case kOutEdges:
      return 1;
    case kNetDirections:
      return has_direction;
    case kStep:
      return is_step ? change : 0;
    default:
      return 0;
  }
}

// Whether the edge's later frame loses what its earlier one gains, in this column of the sums.
RV_INLINE bool is_net(int64_t column) { return column < kOutChange || column >= kTallies; }

// From the gradients by the sums of the edge's two frames.
RV_INLINE double change_gradient(const double* earlier, const double* later, bool is_step) {
  return earlier[kNetChange] - later[kNetChange] + earlier[kOutChange] +
         (is_step ? earlier[kStep] : 0);
}

RV_INLINE double total_of(const FrameSums& sums, int64_t item, Tally tally) {
  double total = 0;
  for (int64_t frame = 0; frame < sums.frames; ++frame) total += sums.of(item, frame)[tally];
  return total;
}

// The mean of nothing is 0.
RV_INLINE double mean(double sum, double count) { return count > 0 ? sum / count : 0; }

RV_INLINE double mean_over_pairs(double sum, double edges) {
  return mean(sum, edges * (edges - 1));
}

// Writes one item's scores. squared_norm(k), called for each cut in order, is that of the sum of
// the unit features that cross it.
template <class T, class SquaredNorm>
RV_KERNEL_INLINE void write_tables(const CutTables<T>& op, int64_t item, SquaredNorm squared_norm) {
  const FrameSums& sums = op.sums;
  const double all_change = total_of(sums, item, kOutChange);
  const double all_edges = total_of(sums, item, kOutEdges);
  double change = 0, edges = 0, directions = 0, step = 0;
  for (int64_t k = 0; k + 1 < sums.frames; ++k) {
    const double* frame = sums.of(item, k);
    change += frame[kNetChange];
    edges += frame[kNetEdges];
    directions += frame[kNetDirections];
    if (frame[kOutEdges] > 0) step = frame[kStep];
    const auto write = [&](Table table, double score) {
      op.tables[sums.entry(table, item, k)] = edges > 0 ? T(score) : -T(INFINITY);
    };
    write(kStepTable, step);
    write(kCutTable, mean(change, edges) - mean(all_change - change, all_edges - edges));
    write(kConsistencyTable, mean_over_pairs(squared_norm(k) - directions, edges));
  }
}

// The gradient by the sum of unit features that cross cut k is this times that sum.
template <class T>
RV_INLINE double consistency_weight(const CutTablesBackward<T>& op, int64_t item, int64_t k,
                                    double edges) {
  return 2 * mean_over_pairs(op.tables_gradient[op.sums.entry(kConsistencyTable, item, k)], edges);
}

// Writes the gradients by one item's tallies. Counts are constants.
template <class T>
RV_KERNEL_INLINE void write_tally_gradients(const CutTablesBackward<T>& op, int64_t item) {
  const FrameSums& sums = op.sums;
  const double all_edges = total_of(sums, item, kOutEdges);
  double edges = 0, by_change = 0, by_all_change = 0, by_step = 0;
  for (int64_t k = sums.frames - 1; k >= 0; --k) {
    // No edge crosses after the last frame, so the tables are not read there.
    if (edges > 0) {
      const double by_cut = op.tables_gradient[sums.entry(kCutTable, item, k)];
      const double by_rest = mean(by_cut, all_edges - edges);
      by_change += by_cut / edges + by_rest;
      by_all_change -= by_rest;
      by_step += op.tables_gradient[sums.entry(kStepTable, item, k)];
    }
    const double* frame = sums.of(item, k);
    double* gradient = op.sums_gradient + sums.offset(item, k);
    for (int tally = 0; tally < kTallies; ++tally) gradient[tally] = 0;
    gradient[kNetChange] = by_change;
    if (frame[kOutEdges] > 0) {
      gradient[kStep] = by_step;
      by_step = 0;
    }
    edges -= frame[kNetEdges];
  }
  for (int64_t k = 0; k < sums.frames; ++k) {
    op.sums_gradient[sums.offset(item, k) + kOutChange] = by_all_change;
  }
}

}  // namespace rv::RV_TARGET
