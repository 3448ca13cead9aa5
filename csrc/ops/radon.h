// Arguments of the parallel-beam projector.
#pragma once

#include "kernel.h"

namespace rv {

// Of an image or a detector. Positions then fit 64 bits, with 40 of them after the point.
constexpr int64_t kLongestRadonSide = 1 << 18;

template <class T>
struct Radon {
  int64_t planes, views;
  int height, width, detectors;
  const double* angles;   // (views,)
  const double* centers;  // (views,), or one for all
  int center_stride;
  bool adjoint;
  // Sum the pixels that the detectors + 1 borders of the bins cross, instead of the bins' strips.
  bool borders;
  const T* input;
  T* output;

  RV_INLINE int64_t pixels() const { return int64_t{height} * width; }
  RV_INLINE int rays() const { return detectors + borders; }
};

RV_DECLARE_KERNEL(Radon)

}  // namespace rv
