// Arguments of the grid CRF's solver (see common/crf.h).
#pragma once

#include "kernel.h"

namespace rv {

template <class T>
struct CrfSolve {
  int64_t batch, height, width;
  int count;  // of labels
  int64_t iterations;
  const T* costs;    // (batch, height, width, count)
  const T* weights;  // (batch, 2, height, width): the edges down, then across
  const T* p1;       // (batch,)
  const T* p2;
  int64_t* labels;  // (batch, height, width)
  T* bounds;        // (batch, iterations)
  T* beliefs;       // like costs, or null

  RV_INLINE int64_t pixels() const { return height * width; }
  // Dynamic programming alone is then exact.
  RV_INLINE bool is_chain() const { return height == 1 && !beliefs; }
};

RV_DECLARE_KERNEL(CrfSolve)

}  // namespace rv
