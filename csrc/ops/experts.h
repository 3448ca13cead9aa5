// Arguments of the experts kernel (see common/experts.h).
#pragma once

#include "kernel.h"

namespace rv {

enum class Potential { kStudent, kSmoothL1, kSpline };

constexpr int kMaxFilters = 1 << 14, kMaxFilterSize = 15, kMaxKnots = 255;
constexpr int kMaxExpertsSide = 1 << 30;

// A call gives either the energy, or an image and perhaps both parameter gradients with it.
template <class T>
struct Experts {
  int64_t batch, channels, height, width;
  int count, size;
  int knots;  // 1 unless the potential is a spline
  Potential potential;
  const T* x;
  const T* v;           // like x, or null
  const T* filters;     // (count, size, size)
  const T* weights;     // (count, knots)
  T* energy;            // (batch,), or null
  T* image;             // the gradient at x, or with v the Hessian times v; or null
  T* filters_gradient;  // of the inner product of v and the gradient, or null
  T* weights_gradient;
};

RV_DECLARE_KERNEL(Experts)

}  // namespace rv
