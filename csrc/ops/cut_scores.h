// Arguments of the score-table kernels.
//
// Frames are the vertices of a graph, and each pair of them is an edge. An edge is added to the
// sums of its earlier frame and taken from those of its later one, so the running total of the
// frames' sums up to k holds exactly the edges that cross cut k. Sums are doubles in either
// precision, since all the other edges must cancel.
#pragma once

#include "kernel.h"

namespace rv {

// A frame's sums are these tallies, then the sum of unit features. _cuts.py has the same list.
enum Tally {
  kNetChange,
  kNetEdges,
  kNetDirections,  // edges whose features are not zero
  kOutChange,      // from here on, only edges that start at the frame
  kOutEdges,
  kStep,         // the change up to the next usable frame
  kTallies = 8,  // a whole cache line, which keeps the features aligned
};

// The pairs of the first `rows` of some frames with the last `columns` of them.
template <class T>
struct PairBlock {
  int64_t batch, frames, rows, columns, depth;
  const T* features;     // (batch, rows, columns, depth)
  const int64_t* ranks;  // (batch, frames): 1, 2, ... over usable frames, else 0; null for all

  RV_INLINE int64_t width() const { return kTallies + depth; }
  RV_INLINE int64_t frame_of(int64_t column) const { return frames - columns + column; }

  RV_INLINE int64_t pair(int64_t item, int64_t row, int64_t column) const {
    return (item * rows + row) * columns + column;
  }

  RV_INLINE int64_t rank(int64_t item, int64_t frame) const {
    return ranks ? ranks[item * frames + frame] : frame + 1;
  }

  RV_INLINE bool is_edge(int64_t item, int64_t row, int64_t column) const {
    return row < frame_of(column) && rank(item, row) > 0 && rank(item, frame_of(column)) > 0;
  }

  // Of an edge.
  RV_INLINE bool is_step(int64_t item, int64_t row, int64_t column) const {
    return rank(item, frame_of(column)) - rank(item, row) == 1;
  }
};

template <class T>
struct CutSums {
  PairBlock<T> block;
  const T* change;  // (batch, rows, columns)
  double* sums;     // (batch, frames, width)
};

template <class T>
struct CutSumsBackward {
  PairBlock<T> block;
  const double* sums_gradient;
  T* change_gradient;
  T* features_gradient;
};

struct FrameSums {
  int64_t batch, frames, width;
  const double* data;

  RV_INLINE int64_t offset(int64_t item, int64_t frame) const {
    return (item * frames + frame) * width;
  }

  RV_INLINE const double* of(int64_t item, int64_t frame) const {
    return data + offset(item, frame);
  }

  // Tables are (3, batch, frames - 1).
  RV_INLINE int64_t entry(int table, int64_t item, int64_t cut) const {
    return (table * batch + item) * (frames - 1) + cut;
  }
};

enum Table { kStepTable, kCutTable, kConsistencyTable, kTables };

template <class T>
struct CutTables {
  FrameSums sums;
  T* tables;
};

template <class T>
struct CutTablesBackward {
  FrameSums sums;
  const T* tables_gradient;
  double* sums_gradient;
};

RV_DECLARE_KERNEL(CutSums)
RV_DECLARE_KERNEL(CutSumsBackward)
RV_DECLARE_KERNEL(CutTables)
RV_DECLARE_KERNEL(CutTablesBackward)

}  // namespace rv
