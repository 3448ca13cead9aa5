// Arguments of the conjugate-gradient kernels, which solve (M + lam I) x = b for each batch item
// while the caller applies M.
#pragma once

#include "kernel.h"

namespace rv {

struct CgSettings {
  double tol;
  int64_t max_iter;
  bool measure;  // whether to spend one more product on the true residual of the result
};

// The doubles that hold one item's CgState between calls.
constexpr int kCgStateSize = 12;

// Vectors are (batch, size) reals; a complex vector is twice as many.
template <class T>
struct CgVectors {
  int64_t batch, size;
  const T* rhs;
  T* value;
  T* residual;
  T* direction;  // the vector that the caller multiplies by M next
  double* state;
  bool* active;
};

template <class T>
struct CgStart {
  CgVectors<T> vectors;
  CgSettings settings;
  const T* start;  // or null
  const T* lam;    // (batch,)
};

template <class T>
struct CgStep {
  CgVectors<T> vectors;
  CgSettings settings;
  const T* product;  // M direction
};

// Turns `value` into the solution, in place.
template <class T>
struct CgFinish {
  CgVectors<T> vectors;
  int64_t* iterations;   // (batch,), or null
  T* relative_residual;  // (batch,), or null
};

RV_DECLARE_KERNEL(CgStart)
RV_DECLARE_KERNEL(CgStep)
RV_DECLARE_KERNEL(CgFinish)

}  // namespace rv
