// Arguments of the total-variation kernel (see common/tv.h).
#pragma once

#include "kernel.h"

namespace rv {

// Images are (batch, channels, height, width), and fields (batch, 2, channels, height, width):
// differences down, then across.
template <class T>
struct TvSolve {
  int64_t batch, channels, height, width;
  const T* image;
  const T* weight;  // (batch,)
  const T* start;   // a field of the unit ball, or null
  // With these two, the kernel applies the proximal map's Jacobian instead, and ignores `weight`.
  const T* normal;    // a field, or null
  const T* softness;  // (batch, height, width)
  bool nonnegative;
  double tol;
  int64_t max_iter;
  T* value;
  T* dual;              // a field, or null
  int64_t* iterations;  // (batch,)
  T* residual;          // (batch,)
};

RV_DECLARE_KERNEL(TvSolve)

}  // namespace rv
