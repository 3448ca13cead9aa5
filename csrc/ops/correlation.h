// Arguments of the correlation kernels. Features are (batch, height, width, channels), and volumes
// and picks (batch, height, width, count).
#pragma once

#include "kernel.h"

namespace rv {

// Which pixel of the right image each label of a left pixel is compared with.
//
// Without picks, label l looks `start + step * l` across. With them, the first labels are the
// columns of a centred window and the others its rows; a pick is the place along the other axis.
struct Shifts {
  int64_t batch, height, width;
  int channels, count, start, step;
  const int* picks;

  RV_INLINE int columns() const { return 1 - 2 * start; }
  RV_INLINE int rows() const { return count - columns(); }
  RV_INLINE bool has_column(int64_t x) const { return x >= 0 && x < width; }
  RV_INLINE bool has_row(int64_t y) const { return y >= 0 && y < height; }

  // The right pixel for a label of left pixel (y, x), or -1. Pixels count through the batch.
  RV_INLINE int64_t picked(int64_t pixel, int64_t y, int64_t x, int label) const {
    const int64_t pick = picks[pixel * count + label];
    const bool is_column = label < columns();
    const int64_t dx = (is_column ? label : pick) + start;
    const int64_t dy = (is_column ? pick : label - columns()) - rows() / 2;
    return has_row(y + dy) && has_column(x + dx) ? pixel + dy * width + dx : -1;
  }
};

// Of equal scores, the shortest shift wins, and then the negative one: shifts rank 0, -1, 1, -2...
RV_INLINE int rank_of_shift(int shift) { return shift < 0 ? -2 * shift - 1 : 2 * shift; }
RV_INLINE int shift_of_rank(int rank) { return (rank >> 1) ^ -(rank & 1); }

template <class T>
struct CorrelationVolume : Shifts {
  const T* left;
  const T* right;
  T outside;
  T* volume;
};

// The volume's gradient by the left features, given the right ones, or the reverse.
template <class T>
struct CorrelationAdjoint : Shifts {
  const T* volume;
  const T* features;
  bool to_right;
  T* output;
};

// Finds the picks of least product plus bias.
template <class T>
struct CorrelationSearch : Shifts {
  const T* left;
  const T* right;
  const T* bias;  // a volume, or null
  T outside;
  int* found;
};

RV_DECLARE_KERNEL(CorrelationVolume)
RV_DECLARE_KERNEL(CorrelationAdjoint)
RV_DECLARE_KERNEL(CorrelationSearch)

}  // namespace rv
